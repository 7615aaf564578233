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

import gymnasium as gym

from benchmarks.random_play import write_random_play

ROOT = Path(__file__).parent.parent


class Ours(NamedTuple):
    files: str  # Shipped ones, separated by spaces.
    steps: int  # Of one timed iteration.
    bindings: tuple[str, ...] = ()
    warm_up: int = 1  # Iterations that are not timed.
    recorded: str | None = None  # The environment whose random play is the data set.

    def measure(self, _seconds: float) -> float:
        runner = [f"num_iterations = {self.warm_up + 1}", f"training_steps = {self.steps}"]
        runner += ["evaluation_steps = 0", "seed = 0"]
        flags = [f"--gin_files=configs/{name}.gin" for name in self.files.split()]
        with tempfile.TemporaryDirectory() as root:
            if self.recorded:
                data = write_random_play(Path(root, "data"), gym.make(self.recorded), 20_000, 1000)
                runner.append(f"dataset = '{data}'")
            bindings, folder = (*self.bindings, *(f"Runner.{r}" for r in runner)), Path(root, "run")
            flags += [f"--gin_bindings={binding}" for binding in bindings]
            _output([sys.executable, "-m", "dopa_ext.train", f"--base_dir={folder}", *flags])
            last = Path(folder, "metrics.jsonl").read_text().splitlines()[-1]
        return json.loads(last)["train_steps_per_second"]


class Peer(NamedTuple):
    name: str
    case: str

    def measure(self, seconds: float) -> float:
        python = ROOT / f".peers/{'dopamine' if self.name == 'dopamine' else 'sb3'}/bin/python"
        if not python.exists():
            sys.exit("The peers are not installed. Run benchmarks/install_peers.sh.")
        script = ROOT / f"benchmarks/peer_{self.name}.py"
        return float(_output([python, script, self.case, str(seconds)]).splitlines()[-1])


def replaying(files: str, steps: int, *bindings: str) -> Ours:
    """Updates begin shortly before the timed iteration, with 1,000 or more steps in replay."""
    warm_up = -(-1024 // steps)
    start = f"ReplayAgent.min_replay_history = {warm_up * steps - 16}"
    greedy = () if "mujoco" in files else ("ValueAgent.epsilon_decay_period = 1",)
    return Ours(files, steps, (start, *greedy, *bindings), warm_up)


SIXTEEN = ("Runner.num_envs = 16", "ACKTRAgent.rollout_steps = 320")
CARTPOLE = ["update_horizon = 1", "double_dqn = False", "target_update_period = 100"]
CARTPOLE = [f"DQNAgent.{binding}" for binding in [*CARTPOLE, "epsilon_train = 0.01"]]
NO_DENSE_LAYER = "SmallCNN.hidden_sizes = []"
NO_NETWORK = ("NatureCNN.convolutions = [(4, 1, 21)]", "NatureCNN.hidden_sizes = []")
PPO = ("Runner.num_envs = 16", "PPOAgent.rollout_steps = 2048", "PPOAgent.minibatch_size = 512")
VECTORIZED = "create_gym_environment.vectorized = True"
SUBJECTS: dict[str, Ours | Peer] = {
    "dqn minatar": replaying("dqn/minatar", 16_000, NO_DENSE_LAYER),
    "dqn minatar, dense": replaying("dqn/minatar", 12_000),
    "rainbow minatar": replaying("rainbow/minatar", 6000, NO_DENSE_LAYER),
    "host": replaying("dqn/atari", 6000, *NO_NETWORK),
    "fast host": replaying("dqn/atari fast", 6000, *NO_NETWORK, "Runner.num_workers = 1"),
    "ppo": Ours("ppo/cartpole", 40 * 2048, PPO),
    "vectorized ppo": Ours("ppo/cartpole", 80 * 2048, (*PPO, VECTORIZED)),
    "dqn": replaying("dqn/atari", 1024),
    "fast dqn": replaying("dqn/atari fast", 1024),
    "rainbow": replaying("rainbow/atari", 1024),
    "iqn": replaying("iqn/atari", 128),
    "fqf": replaying("fqf/atari", 128),
    "dqn cartpole": replaying("dqn/cartpole", 12_000, *CARTPOLE),
    "td3": replaying("td3/mujoco", 1500),
    "sac": replaying("sac/mujoco", 1024),
    "td3+bc": Ours("td3_bc/mujoco", 1500, recorded="Hopper-v5"),
    "der": Ours("rainbow/der", 128, ("ReplayAgent.min_replay_history = 1008",), warm_up=8),
    # Ten updates are cold, and the next ten include one inversion.
    "acktr": Ours("acktr/atari", 3200, SIXTEEN),
    "Dopamine DQN, MinAtar": Peer("dopamine", "dqn_minatar"),
    "Dopamine DQN, MinAtar, dense": Peer("dopamine", "dqn_minatar_dense"),
    "Dopamine Rainbow, MinAtar": Peer("dopamine", "rainbow_minatar"),
    "Dopamine DQN": Peer("dopamine", "dqn_pong"),
    "Dopamine Rainbow": Peer("dopamine", "rainbow_pong"),
    "Dopamine IQN": Peer("dopamine", "iqn_pong"),
    "Dopamine DER": Peer("dopamine", "der_pong"),
    "d3rlpy TD3+BC": Peer("d3rlpy", "td3_bc_hopper"),
    "SB3 DQN": Peer("sb3", "dqn_pong"),
    "SB3 DQN CartPole": Peer("sb3", "dqn_cartpole"),
    "SB3 TD3": Peer("sb3", "td3_hopper"),
    "SB3 A2C": Peer("sb3", "a2c_pong"),
    "Dopamine DQN, no network": Peer("dopamine", "dqn_pong_host"),
    "SB3 DQN, no network": Peer("sb3", "dqn_pong_host"),
    "SB3 PPO": Peer("sb3", "ppo_cartpole"),
    "SBX PPO": Peer("sb3", "sbx:ppo_cartpole"),
    "SBX DQN": Peer("sb3", "sbx:dqn_cartpole"),
    "SBX TD3": Peer("sb3", "sbx:td3_hopper"),
    "SB3 SAC": Peer("sb3", "sac_hopper"),
    "SBX SAC": Peer("sb3", "sbx:sac_hopper"),
}


class Case(NamedTuple):
    target: float | None  # For the ratio to the fastest of the others.
    subjects: tuple[str, ...]  # Ours, and then the others.


CASES = {
    "dqn_minatar": Case(5, ("dqn minatar", "Dopamine DQN, MinAtar")),
    "dqn_minatar_dense": Case(5, ("dqn minatar, dense", "Dopamine DQN, MinAtar, dense")),
    "rainbow_minatar": Case(5, ("rainbow minatar", "Dopamine Rainbow, MinAtar")),
    "dqn_pong_host": Case(2, ("host", "Dopamine DQN, no network", "SB3 DQN, no network")),
    "dqn_pong_host_fast": Case(3, ("fast host", "Dopamine DQN, no network")),
    "ppo_cartpole": Case(1.8, ("ppo", "SBX PPO", "SB3 PPO")),
    "ppo_cartpole_vectorized": Case(5, ("vectorized ppo", "SBX PPO", "SB3 PPO")),
    "dqn_cartpole": Case(3, ("dqn cartpole", "SBX DQN", "SB3 DQN CartPole")),
    "td3_hopper": Case(1.4, ("td3", "SBX TD3", "SB3 TD3")),
    "sac_hopper": Case(1.4, ("sac", "SBX SAC", "SB3 SAC")),
    "td3_bc_hopper": Case(1.5, ("td3+bc", "d3rlpy TD3+BC")),
    "dqn_pong": Case(1.5, ("dqn", "Dopamine DQN")),
    "dqn_pong_fast": Case(2, ("fast dqn", "SB3 DQN")),
    "rainbow_pong": Case(1.5, ("rainbow", "Dopamine Rainbow")),
    "iqn_pong": Case(2, ("iqn", "Dopamine IQN")),
    "der_pong": Case(1.5, ("der", "Dopamine DER")),
    "fqf_pong": Case(None, ("fqf", "Dopamine IQN")),
    "a2c_pong": Case(1.5, ("acktr", "SB3 A2C")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"By default all: {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=6, help="For each sample of a peer.")
    arguments = parser.parse_args()
    cases = {name: CASES[name] for name in arguments.cases or CASES}
    # In this order each subject runs next to the one that it is compared with.
    samples: dict[str, list[float]] = {
        name: [] for case in cases.values() for name in case.subjects
    }
    for _ in range(arguments.rounds):
        for name, own in samples.items():
            own.append(SUBJECTS[name].measure(arguments.seconds))
            print(f"{name}: {own[-1]:.1f}", file=sys.stderr)
    speeds = {name: statistics.median(own) for name, own in samples.items()}
    print("| Case | Steps a second | Beside | Steps a second | Ratio |\n" + "|---" * 5 + "|")
    for name, (target, (ours, *others)) in cases.items():
        other = max(others, key=speeds.get)
        mine, theirs = speeds[ours], speeds[other]
        print(f"| `{name}` | {mine:,.0f} | {other} | {theirs:,.0f} | {mine / theirs:.2f} |")
        if target is not None and mine < target * theirs:
            print(f"{name} is below its target of {target}.", file=sys.stderr)


def _output(command: list) -> str:
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


if __name__ == "__main__":
    main()
