"""Runs or resumes every training behind docs/results.md, and keeps its metrics.

    python -m benchmarks.learning [--jobs N] [--seeds N] [--list] [PREFIX ...]

A run whose whole metrics are in benchmarks/results is skipped. The others train in runs/learning,
on one thread each unless the study binds more, and may be stopped at any time. The minutes of
pong/pqn_quick count only if it has two cores to itself.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

KEPT = Path(__file__).parent / "results"
WORK = Path(__file__).parent.parent / "runs/learning"
FRESH, OLDER = (10, 11, 12), (0, 1, 2)  # Seed 10 tuned pqn/atari_quick and acktr/atari.


class Study(NamedTuple):
    files: str  # Shipped ones, separated by spaces. Without any, the kept configuration repeats it.
    seeds: tuple[int, ...] = FRESH
    bindings: tuple[str, ...] = ()
    data: tuple[str, ...] = ()  # Of DATA.
    final_episodes: int = 0  # Played afterwards: the evaluation that ends a run tends to be lucky.


def length(iterations: int, steps: int) -> tuple[str, ...]:
    return f"Runner.num_iterations = {iterations}", f"Runner.training_steps = {steps}"


def on_minatar(game: str) -> str:
    return f"create_minatar_environment.game_name = '{game}'"


NO_EVALUATION, PLAIN = "Runner.evaluation_steps = 0", "RecycledDQNAgent.reset_mode = None"
CHEETAH = "create_gym_environment.environment_name = 'HalfCheetah-v5'"
TENTH = (*length(10, 100_000), NO_EVALUATION, "Runner.schedule_steps = 10_000_000")
UNTIL_15 = ("Runner.hooks = [@StopAtReturn]", "StopAtReturn.target_return = 15")
DEMON = (*length(11, 5000), NO_EVALUATION)
# The settings of configs/drqn/memory.gin, with a dense layer in the LSTM's place.
MEMORYLESS_DQN = (
    *("create_agent.agent_name = 'dqn'", "Runner.training_steps = 5000"),
    *("DQNAgent.double_dqn = True", "DQNAgent.gamma = 0.95", "DQNAgent.update_period = 8"),
    *("DQNAgent.min_replay_history = 1000", "DQNAgent.target_update_period = 400"),
    *("DQNAgent.epsilon_train = 0.05", "DQNAgent.epsilon_eval = 0.0"),
    *("DQNAgent.epsilon_decay_period = 10_000", "MLP.hidden_sizes = [64, 64]"),
    "Adam.learning_rate = 2e-3",
)
# The study whose seed 10 plays for each data set, and its share of random actions.
DATA = {
    "expert": ("pendulum/sac", 0),
    "random": ("pendulum/sac", 1),
    "cartpole-expert": ("cartpole/dqn", 0),
    "cartpole-random": ("cartpole/dqn", 1),
    "cheetah": ("cheetah/sac", 0),
}
ON_CARTPOLE = ("dqn", "rainbow", "quantile", "iqn", "fqf", "redo", "a2c", "acktr", "ppo", "pqn")
OWN_UNITS = "StochasticPolicyAgent.entropy_units = 'environment'"
GAMES = ("Breakout", "Freeway", "SpaceInvaders", "Asterix", "Seaquest")
KFAC_GAMES = ("Breakout", "SpaceInvaders")
FIVE = (*FRESH, 13, 14)
UNPADDED = "SmallCNN.padding = 'valid'"
# The value agents share these, so that a difference is the method's. IQN and FQF embed their taus
# between the two dense layers.
ALIKE = ("ValueAgent.update_horizon = 3", UNPADDED, "SmallCNN.hidden_sizes = [128, 128]")
# Four of the files' updates in one keep their replay ratio, and take far less time on a CPU.
LARGE_BATCHES = (
    *("Runner.num_envs = 16", "ValueAgent.update_period = 16"),
    *("ReplayBuffer.batch_size = 128", "Adam.learning_rate = 5e-4"),
)
SIX = dict.fromkeys(("dqn", "rainbow", "iqn", "fqf", "redo"), (*ALIKE, *LARGE_BATCHES))
# IQN's file has as many taus. FQF's cosines stay half as many as its fractions.
SIX["fqf"] += ("FQFAgent.num_fractions = 8", "FQFAgent.quantile_embedding_dim = 4")
SIX["acktr"] = (UNPADDED,)
BREAKOUT = ("create_atari_environment.game_name = 'Breakout'", NO_EVALUATION)
# The published curve of ACKTR has Baselines' protocol, and a schedule of 10,000,000 steps.
AS_PUBLISHED = (
    *BREAKOUT,
    *length(20, 100_000),
    "create_atari_environment.sticky_actions = False",
    "AtariPreprocessing.max_noop_starts = 30",
    "AtariPreprocessing.fire_on_reset = True",
    "AtariPreprocessing.terminal_on_life_loss = True",
    "Runner.schedule_steps = 10_000_000",
)
BASELINES_KFAC = ("ACKTRAgent.fisher_samples = None", "KFAC.eigen_period = 1")
FACTORED = "KFAC.factored_damping = True"
# At ten times the usual rate, and four times the replay ratio, plain DQN's dormancy grows.
STRESSED = (
    on_minatar("SpaceInvaders"),
    *("Adam.learning_rate = 2.5e-3", "ValueAgent.update_period = 1", UNPADDED),
    *(*length(10, 10_000), "ValueAgent.epsilon_decay_period = 25_000", NO_EVALUATION),
    "DormancyMonitor.threshold = 0.1",
)
STUDIES = {
    **{
        f"young_tian/{game.lower()}": Study(
            "dqn/minatar_paper", FRESH, (on_minatar(game), *length(20, 50_000))
        )
        for game in GAMES[:3]
    },
    **{
        f"games/{game.lower()}_{agent}": Study(f"{agent}/minatar", FRESH, (on_minatar(game), *own))
        for game in GAMES
        for agent, own in SIX.items()
    },
    **{
        f"breakout/{agent}": Study(f"{agent}/atari", FRESH[:1], (*BREAKOUT, *length(n, 50_000)))
        for agent, n in (("rainbow", 10), ("quantile", 5))
    },
    # Dopamine's importance weights never reach QR-DQN's gradient.
    "breakout/unweighted_quantile": Study(
        "quantile/atari",
        FRESH[:1],
        (*BREAKOUT, *length(5, 50_000), "Priorities.importance_exponent = 0"),
    ),
    "breakout/acktr": Study("acktr/atari", (11,), AS_PUBLISHED),
    "damping/exact": Study("acktr/atari", (10,), AS_PUBLISHED),
    "damping/factored": Study("acktr/atari", (10,), (*AS_PUBLISHED, FACTORED)),
    **{
        f"kfac/{game.lower()}_{name}": Study(
            "acktr/minatar", FRESH, (on_minatar(game), UNPADDED, *own)
        )
        for game in KFAC_GAMES
        for name, own in (("baselines", BASELINES_KFAC), ("factored", (FACTORED,)))
    },
    "dormancy/redo": Study("redo/minatar", FIVE, STRESSED),
    "dormancy/no_recycling": Study("redo/minatar", FIVE, (*STRESSED, PLAIN)),
    **{f"cartpole/{agent}": Study(f"{agent}/cartpole until_balanced") for agent in ON_CARTPOLE},
    "fourier/cartpole": Study(""),
    "acrobot/dqn": Study("dqn/acrobot"),
    **{f"pendulum/{a}": Study(f"{a}/pendulum") for a in ("ddpg", "td3", "a2c", "ppo")},
    **{f"pendulum/{a}": Study(f"{a}/pendulum", FRESH, (OWN_UNITS,)) for a in ("sac", "tqc")},
    "pendulum/crossq": Study(
        "crossq/pendulum", FRESH, (OWN_UNITS, "BatchRenorm.unbiased_start = False")
    ),
    "pendulum/acktr": Study("acktr/pendulum", tuple(range(20, 30))),
    "goals/bits_hindsight": Study("dqn/bit_flipping hindsight"),
    "goals/bits_plain": Study("dqn/bit_flipping"),
    "goals/maze_hindsight": Study("sac/maze hindsight"),
    "minigrid/ppo": Study("ppo/minigrid"),
    "memory/ppo_recurrent": Study("ppo/memory"),
    "memory/ppo_memoryless": Study("ppo/memory", FRESH, ("PPOAgent.recurrent = False",)),
    "memory/drqn": Study("drqn/memory"),
    "memory/dqn": Study("common/memory", FRESH, MEMORYLESS_DQN),
    "drifting/redo": Study("redo/drifting", FIVE),
    "drifting/no_recycling": Study("redo/drifting", FIVE, (PLAIN,)),
    **{
        f"offline/{agent}": Study(f"{agent}/pendulum", data=("expert", "random"))
        for agent in ("bc", "td3_bc", "iql")
    },
    "cloning/pendulum": Study("bc/pendulum", data=("expert",)),
    "cloning/cartpole": Study("bc/cartpole", data=("cartpole-expert",)),
    "cloning/cheetah": Study("bc/mujoco", FRESH[:1], (CHEETAH, *length(3, 50_000)), ("cheetah",)),
    "conservative/cql": Study("cql/cartpole", data=("cartpole-expert", "cartpole-random")),
    "mujoco/hopper_ppo": Study("ppo/mujoco"),
    "mujoco/hopper_a2c": Study("a2c/mujoco", (0, 1), (NO_EVALUATION,)),
    "mujoco/hopper_acktr": Study("acktr/mujoco", (*OLDER, 3, 4), (NO_EVALUATION,)),
    "mujoco/halfcheetah_acktr": Study("acktr/mujoco", OLDER, (CHEETAH, NO_EVALUATION)),
    **{
        f"cheetah/{agent}": Study(f"{agent}/mujoco", FRESH[:1], (CHEETAH, *length(10, 10_000)))
        for agent in ("sac", "td3", "ddpg")
    },
    "cheetah/sac_short": Study("sac/mujoco", FRESH[1:], (CHEETAH, *length(5, 10_000))),
    "cheetah/tqc": Study(
        "tqc/mujoco", FRESH, (CHEETAH, *length(5, 10_000), "TQCAgent.dropped_atoms = 2")
    ),
    **{f"minatar/{a}": Study(f"{a}/minatar", (0, 1)) for a in ("dqn", "rainbow", "iqn", "pqn")},
    "minatar/redo": Study("redo/minatar", FRESH[:2], ("NeuronRecycler.warm_up = False",)),
    "minatar/quantile": Study("quantile/minatar", FRESH[:1], length(3, 100_000)),
    "minatar/fqf": Study("fqf/minatar", (0, 1, 10)),
    "demon/redo": Study("redo/atari_ratio_1", (0,), DEMON),
    "demon/no_recycling": Study("redo/atari_ratio_1", (0,), (*DEMON, PLAIN)),
    "roadrunner/der_small": Study(
        "rainbow/der_small",
        FRESH,
        ("create_atari_environment.game_name = 'RoadRunner'", "Runner.evaluation_episodes = 20"),
    ),
    "pong/dqn": Study("dqn/atari", (0,), (*length(3, 250_000), NO_EVALUATION)),
    "pong/acktr": Study("acktr/atari", (0,), (*TENTH, FACTORED)),
    "pong/a2c": Study("a2c/atari", (0,), TENTH),
    "pong/pqn_quick": Study(
        "pqn/atari_quick", (11, 12, 13), (*UNTIL_15, "Runner.num_threads = 2"), final_episodes=20
    ),
}


def kept_rows(folder: Path) -> list[dict]:
    path = folder / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def is_whole(folder: Path, study: Study) -> bool:
    if not (rows := kept_rows(folder)):
        return False
    text = "\n".join([*study.bindings, (folder / "operative_config.gin").read_text()])
    target = re.search(r"target_return = (\S+)", text)
    phase = "eval" if rows[-1]["eval_episodes"] else "train"
    reached = target and rows[-1][f"{phase}_return"] >= float(target[1])
    return bool(reached) or len(rows) >= int(re.search(r"num_iterations = (\d+)", text)[1])


def command(module: str, *flags: str, output: IO[str] | None = None) -> None:
    words = [sys.executable, "-m", f"dopa_ext.{module}", *flags]
    subprocess.run(words, cwd=WORK, check=True, stdout=output)


def train(folder: str, study: Study, seed: int) -> None:
    data = [f"Runner.dataset = {[f'data/{name}-v0' for name in study.data]}"] * bool(study.data)
    bindings = ["Runner.num_threads = 1", *study.bindings, *data, f"Runner.seed = {seed}"]
    files = [f"configs/{name}.gin" for name in study.files.split()]
    flags = [f"--gin_files={file}" for file in files or [KEPT / folder / "operative_config.gin"]]
    command("train", f"--base_dir={folder}", *flags, *(f"--gin_bindings={b}" for b in bindings))


def record(name: str) -> None:
    study, epsilon = DATA[name]
    player = f"{study},seed={FRESH[0]}"
    if not (WORK / f"data/{name}-v0/data").exists():
        train(player, STUDIES[study], FRESH[0])
        flags = ["--steps=20000", f"--epsilon={epsilon}", f"--seed={epsilon}"]
        command("record", f"--base_dir={player}", f"--out=data/{name}-v0", *flags)


def train_and_keep(folder: str, study: Study, seed: int) -> None:
    train(folder, study, seed)
    (KEPT / folder).mkdir(parents=True, exist_ok=True)
    if study.final_episodes:
        flags = [f"--base_dir={folder}", f"--episodes={study.final_episodes}"]
        with (KEPT / folder / "evaluation.json").open("w") as file:
            command("evaluate", *flags, output=file)
    for name in ("metrics.jsonl", "operative_config.gin"):
        shutil.copyfile(WORK / folder / name, KEPT / folder / name)
    # The rest of run.json describes this machine.
    environment = json.loads((WORK / folder / "run.json").read_text())["environment"]
    (KEPT / folder / "run.json").write_text(json.dumps({"environment": environment}) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prefixes", nargs="*", help="Such as pendulum or pong/dqn. By default all.")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seeds", type=int, help="Runs only so many of each study's seeds.")
    parser.add_argument("--list", action="store_true", help="Only name the runs that are missing.")
    arguments = parser.parse_args()
    chosen = {n: s for n, s in STUDIES.items() if n.startswith(tuple(arguments.prefixes or [""]))}
    if not chosen:
        parser.error(f"no study begins so. They are: {', '.join(STUDIES)}")
    runs = [
        (f"{name},seed={seed}", study, seed)
        for name, study in chosen.items()
        for seed in study.seeds[: arguments.seeds]
    ]
    missing = [run for run in runs if not is_whole(KEPT / run[0], run[1])]
    print("\n".join(folder for folder, _, _ in missing), flush=True)
    if not arguments.list:
        WORK.mkdir(parents=True, exist_ok=True)
        for name in dict.fromkeys(name for _, study, _ in missing for name in study.data):
            record(name)
        with ThreadPoolExecutor(arguments.jobs) as pool:
            list(pool.map(lambda run: train_and_keep(*run), missing))


if __name__ == "__main__":
    main()
