"""Times our agents beside their peers, in turns, and prints the table of docs/performance.md.

    benchmarks/install_peers.sh
    python -m benchmarks.speed [CASE ...]

Our figure is `train_steps_per_second` of the real command, after warm-up and compilation.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent


class Ours(NamedTuple):
    files: str  # Shipped ones, separated by spaces.
    steps: int  # Of one timed iteration.
    bindings: tuple[str, ...] = ()
    warm_up: int = 1  # Iterations that are not timed.

    def measure(self, _seconds: float) -> float:
        runner = [f"num_iterations = {self.warm_up + 1}", f"training_steps = {self.steps}"]
        runner += ["evaluation_steps = 0", "seed = 0"]
        flags = [f"--gin_files=configs/{name}.gin" for name in self.files.split()]
        flags += [f"--gin_bindings={b}" for b in (*self.bindings, *(f"Runner.{r}" for r in runner))]
        with tempfile.TemporaryDirectory() as folder:
            _output([sys.executable, "-m", "dopa_ext.train", f"--base_dir={folder}", *flags])
            last = Path(folder, "metrics.jsonl").read_text().splitlines()[-1]
        return json.loads(last)["train_steps_per_second"]


class Peer(NamedTuple):
    name: str
    case: str

    def measure(self, seconds: float) -> float:
        python = ROOT / f".peers/{self.name}/bin/python"
        if not python.exists():
            sys.exit("The peers are not installed. Run benchmarks/install_peers.sh.")
        script = ROOT / f"benchmarks/peer_{self.name}.py"
        return float(_output([python, script, self.case, str(seconds)]).splitlines()[-1])


def replaying(files: str, steps: int, *bindings: str) -> Ours:
    """Updates begin shortly before the timed iteration, with 1,000 or more steps in replay."""
    warm_up = -(-1024 // steps)
    start = f"ReplayAgent.min_replay_history = {warm_up * steps - 16}"
    greedy = () if files.startswith("td3") else ("ValueAgent.epsilon_decay_period = 1",)
    return Ours(files, steps, (start, *greedy, *bindings), warm_up)


SIXTEEN = ("Runner.num_envs = 16", "ACKTRAgent.rollout_steps = 320")
ACKTR_TORSO = ("NatureCNN.convolutions = [(32, 8, 4), (64, 4, 2), (32, 3, 1)]",)
CARTPOLE = ["update_horizon = 1", "double_dqn = False", "target_update_period = 100"]
CARTPOLE = [f"DQNAgent.{binding}" for binding in [*CARTPOLE, "epsilon_train = 0.01"]]
SUBJECTS: dict[str, Ours | Peer] = {
    "dqn": replaying("dqn/atari", 1024),
    "fast dqn": replaying("dqn/atari fast", 1024),
    "rainbow": replaying("rainbow/atari", 1024),
    "iqn": replaying("iqn/atari", 128),
    "fqf": replaying("fqf/atari", 128),
    "dqn cartpole": replaying("dqn/cartpole", 12_000, *CARTPOLE),
    "td3": replaying("td3/mujoco", 1500),
    # Ten updates are cold, and the next ten include one inversion.
    "acktr": Ours("acktr/atari", 3200, SIXTEEN),
    "acktr with a worker": Ours("acktr/atari", 3200, (*SIXTEEN, "Runner.num_workers = 1")),
    "a2c on its torso": Ours("a2c/atari", 3200, ACKTR_TORSO),
    "Dopamine DQN": Peer("dopamine", "dqn_pong"),
    "Dopamine Rainbow": Peer("dopamine", "rainbow_pong"),
    "Dopamine IQN": Peer("dopamine", "iqn_pong"),
    "SB3 DQN": Peer("sb3", "dqn_pong"),
    "SB3 DQN CartPole": Peer("sb3", "dqn_cartpole"),
    "SB3 TD3": Peer("sb3", "td3_hopper"),
    "SB3 A2C": Peer("sb3", "a2c_pong"),
}
CASES = {
    "dqn_pong": ("dqn", "Dopamine DQN"),
    "dqn_pong_fast": ("fast dqn", "Dopamine DQN"),
    "dqn_pong_fast_sb3": ("fast dqn", "SB3 DQN"),
    "rainbow_pong": ("rainbow", "Dopamine Rainbow"),
    "iqn_pong": ("iqn", "Dopamine IQN"),
    "fqf_pong": ("fqf", "iqn"),
    "dqn_cartpole": ("dqn cartpole", "SB3 DQN CartPole"),
    "td3_hopper": ("td3", "SB3 TD3"),
    "a2c_pong": ("acktr", "SB3 A2C"),
    "a2c_pong_worker": ("acktr with a worker", "SB3 A2C"),
    "acktr_cost": ("acktr", "a2c on its torso"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"By default all: {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=6, help="For each sample of a peer.")
    arguments = parser.parse_args()
    cases = {name: CASES[name] for name in arguments.cases or CASES}
    # In this order each subject runs next to the one that it is compared with.
    samples: dict[str, list[float]] = {name: [] for pair in cases.values() for name in pair}
    for _ in range(arguments.rounds):
        for name, own in samples.items():
            own.append(SUBJECTS[name].measure(arguments.seconds))
            print(f"{name}: {own[-1]:.1f}", file=sys.stderr)
    print("| Case | Steps a second | Beside | Steps a second | Ratio |\n|---|---|---|---|---|")
    for case, (ours, other) in cases.items():
        mine, theirs = (statistics.median(samples[name]) for name in (ours, other))
        print(f"| `{case}` | {mine:,.1f} | {other} | {theirs:,.1f} | {mine / theirs:.2f} |")


def _output(command: list) -> str:
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


if __name__ == "__main__":
    main()
