"""Rewrites the marked tables of docs/results.md, and draws its figures, from benchmarks/results.

python -m benchmarks.results_page [--figures]
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.learning import KEPT, ON_CARTPOLE
from benchmarks.tables import studies
from benchmarks.tables.forms import (
    HUNDREDTHS,
    SHARE,
    TENTHS,
    WHOLE,
    Published,
    by_step,
    final,
    until,
)
from benchmarks.tables.headline import headline, parity
from benchmarks.tables.studies import NAMES

DOCS = Path(__file__).parent.parent / "docs"
MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
# By the folder of its runs, with the flags of `report`.
FIGURES = {name: [] for name in ("pong", "minatar", "pendulum", "mujoco", "cheetah", "offline")}
FIGURES |= {"memory": [], "demon": ["--metric=dormant_fraction"]}
FIGURES["dormancy"] = ["--metric=return", "--metric=dormant_fraction"]


def tables() -> dict[str, str]:
    score, training = ("eval_return", WHOLE), ("train_return", WHOLE)
    tenths, success = ("eval_return", TENTHS), ("eval_is_success", HUNDREDTHS)
    return {
        "headline": headline(),
        "parity": parity(),
        "games": studies.games(),
        "young_tian": studies.young_tian(),
        "kfac": studies.kfac(),
        "cartpole": until(
            *((NAMES.get(a, a.upper()), f"cartpole/{a}", "eval_return", 475) for a in ON_CARTPOLE),
            ("Dopamine's `dqn_fourier_cartpole.gin`", "fourier/cartpole", "train_return", 195),
        ),
        "acrobot": final(None, ("DQN", "acrobot/dqn", *score)),
        "pong_quick": studies.winning_at_pong(),
        "pong_dqn": by_step(
            [250_000, 500_000, 750_000],
            "train_return",
            TENTHS,
            ("DQN", "pong/dqn"),
            (
                "Published",
                Published("five", ("-20.3 to -20.1", "-19.5 to -17.3", "-17.4 to -14.8")),
            ),
        ),
        "breakout": studies.breakout(),
        "breakout_acktr": by_step(
            [1_000_000, 2_000_000],
            "train_return",
            TENTHS,
            ("ACKTR", "breakout/acktr"),
            ("Published", Published("one curve", ("16", "53"))),
            ("ACKTR, on the seed that chose its damping", "damping/exact"),
            ("The same with factored damping", "damping/factored"),
        ),
        "roadrunner": final(
            "Published", ("`rainbow/der_small`", "roadrunner/der_small", *score, "9,600")
        ),
        "drifting": studies.drifting(),
        "dormancy": studies.dormancy(),
        "pong": by_step(
            [200_000 * i for i in range(1, 6)],
            "train_return",
            TENTHS,
            ("ACKTR", "pong/acktr"),
            ("A2C", "pong/a2c"),
        ),
        "minatar": final(
            None,
            ("DQN", "minatar/dqn", *tenths),
            ("Rainbow", "minatar/rainbow", *tenths),
            ("QR-DQN", "minatar/quantile", *tenths),
            ("IQN", "minatar/iqn", *tenths),
            ("FQF", "minatar/fqf", *tenths),
            ("ReDo", "minatar/redo", *tenths),
            ("PQN", "minatar/pqn", *tenths),
        ),
        "demon": by_step(
            list(range(20_000, 55_001, 5000)),
            "dormant_fraction",
            SHARE,
            ("With recycling (published: 2%)", "demon/redo"),
            ("Without (published: 25%)", "demon/no_recycling"),
        ),
        "mujoco": final(
            "Published",
            ("ACKTR, Hopper-v5", "mujoco/hopper_acktr", *training, "2,428"),
            ("ACKTR, HalfCheetah-v5", "mujoco/halfcheetah_acktr", *training, "1,450"),
            ("A2C, Hopper-v5", "mujoco/hopper_a2c", *training, ""),
            ("PPO, Hopper-v5", "mujoco/hopper_ppo", *training, "2,383 ± 272"),
        ),
        "cheetah": by_step(
            [50_000, 100_000],
            *training,
            ("SAC", "cheetah/sac"),
            ("SAC, shorter runs", "cheetah/sac_short"),
            *((agent.upper(), f"cheetah/{agent}") for agent in ("tqc", "td3", "ddpg")),
        ),
        "pendulum": final(
            "rl-baselines3-zoo",
            ("DDPG", "pendulum/ddpg", *score, "-152"),
            ("TD3", "pendulum/td3", *score, "-152"),
            ("SAC", "pendulum/sac", *score, "-157"),
            ("TQC", "pendulum/tqc", *score, "-151"),
            ("CrossQ", "pendulum/crossq", *score, ""),
            *((a.upper(), f"pendulum/{a}", *score, "") for a in ("a2c", "acktr", "ppo")),
        ),
        "goals": final(
            None,
            ("20 bits, DQN with hindsight", "goals/bits_hindsight", *success),
            ("20 bits, DQN without", "goals/bits_plain", *success),
            (
                "PointMaze_UMaze-v3, SAC with hindsight",
                "goals/maze_hindsight",
                "eval_success",
                HUNDREDTHS,
            ),
        ),
        "offline": final(
            None,
            ("BC, Pendulum's expert", "cloning/pendulum", *score),
            ("BC, Pendulum's mixture", "offline/bc", *score),
            ("TD3+BC, Pendulum's mixture", "offline/td3_bc", *score),
            ("IQL, Pendulum's mixture", "offline/iql", *score),
            ("BC, CartPole's expert", "cloning/cartpole", *score),
            ("BC, HalfCheetah's SAC", "cloning/cheetah", *score),
            ("CQL, CartPole's mixture", "conservative/cql", *score),
        ),
        "minigrid": by_step([10_000 * i for i in range(1, 7)], *success, ("PPO", "minigrid/ppo")),
        "memory": final(
            None,
            ("PPO with memory", "memory/ppo_recurrent", "eval_return", HUNDREDTHS),
            ("PPO without", "memory/ppo_memoryless", "eval_return", HUNDREDTHS),
            ("Double DQN with memory", "memory/drqn", "eval_return", HUNDREDTHS),
            ("Double DQN without", "memory/dqn", "eval_return", HUNDREDTHS),
        ),
    }


def rewritten(page: str) -> str:
    built = tables()
    return MARKED.sub(lambda match: f"{match[1]}\n{built[match[2]]}\n{match[3]}", page)


def draw(name: str, flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as out:
        report = [sys.executable, "-m", "dopa_ext.report", KEPT / name, f"--out={out}"]
        subprocess.run([*report, "--against=steps", *flags], check=True)
        shutil.copyfile(Path(out, "curves.png"), DOCS / f"images/{name}.png")


if __name__ == "__main__":
    page = DOCS / "results.md"
    page.write_text(rewritten(page.read_text()))
    for name, flags in FIGURES.items() if "--figures" in sys.argv else ():
        draw(name, flags)
