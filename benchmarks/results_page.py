"""Rewrites the marked tables of docs/results.md, and draws its figures, from benchmarks/results.

python -m benchmarks.results_page [--figures]
"""

import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.learning import KEPT, kept_rows

DOCS = Path(__file__).parent.parent / "docs"
MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
WHOLE, TENTHS, HUNDREDTHS = "{:,.0f}", "{:.1f}", "{:.2f}"
# By the folder of its runs, with the flags of `report`.
FIGURES = {name: [] for name in ("minatar", "pendulum", "mujoco", "cheetah", "offline")}
FIGURES["demon"] = ["--metric=dormant_fraction"]


def runs(study: str) -> dict[int, list[dict]]:
    folders = {int(path.name.rpartition("=")[2]): path for path in KEPT.glob(f"{study},seed=*")}
    return {seed: kept_rows(folders[seed]) for seed in sorted(folders)}


def table(head: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) + "\n"


def final(beside: str | None, *rows: tuple) -> str:
    """Each row is a label, a study, a metric, its format and, with `beside`, a published figure."""
    lines = []
    for label, study, metric, form, *published in rows:
        found = runs(study)
        values = [own[-1][metric] for own in found.values()]
        cells = [", ".join(map(str, found)), "; ".join(map(form.format, values))]
        steps = WHOLE.format(min(own[-1]["steps"] for own in found.values()))
        lines.append([label, steps, *cells, form.format(statistics.fmean(values)), *published])
    return table(["", "Steps", "Seeds", "Last values", "Mean", *filter(None, [beside])], lines)


def by_step(steps: list[int], metric: str, form: str, *rows: tuple[str, str]) -> str:
    """Each row is a label and a study. A cell has each seed's first iteration from that step on."""

    def cell(study: str, step: int) -> str:
        found = (
            [row[metric] for row in own if row["steps"] >= step] for own in runs(study).values()
        )
        return "; ".join(form.format(values[0]) for values in found if values)

    lines = [[label, *(cell(study, step) for step in steps)] for label, study in rows]
    return table(["Thousands of steps", *(f"{step // 1000:,}" for step in steps)], lines)


def tables() -> dict[str, str]:
    score, training = ("eval_return", WHOLE), ("train_return", WHOLE)
    tenths, success = ("eval_return", TENTHS), ("eval_is_success", HUNDREDTHS)
    return {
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
            ("IQN", "minatar/iqn", *tenths),
            ("FQF, as shipped with `target_weighting = 'width'`", "minatar/fqf_width", *tenths),
            ("FQF, `target_weighting = 'uniform'`", "minatar/fqf_uniform", *tenths),
            ("PQN", "minatar/pqn", *tenths),
        ),
        "demon": by_step(
            list(range(20_000, 55_001, 5000)),
            "dormant_fraction",
            "{:.0%}",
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
        "cheetah": final(
            "Published, at 50,000 steps",
            ("SAC", "cheetah/sac", *training, "2,679 (Dopamine), 3,043 (rl-trained-agents)"),
            ("TQC, `dropped_atoms = 2`", "cheetah/tqc", *training, "2,685 (rl-trained-agents)"),
        ),
        "pendulum": final(
            "rl-baselines3-zoo",
            ("DDPG", "pendulum/ddpg", *score, "-152"),
            ("TD3", "pendulum/td3", *score, "-152"),
            ("SAC", "pendulum/sac", *score, "-157"),
            ("TQC", "pendulum/tqc", *score, "-151"),
            ("CrossQ", "pendulum/crossq", *score, ""),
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
            ("CQL, CartPole's mixture", "conservative/cql", *score),
        ),
        "minigrid": by_step(
            [10_000 * i for i in range(1, 7)], *success, ("Seeds 10; 11; 12", "minigrid/ppo")
        ),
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
