"""Rewrites the marked tables of docs/results.md, and draws its figures, from benchmarks/results.

python -m benchmarks.results_page [--figures]
"""

import functools
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from scipy import stats

from benchmarks.learning import GAMES, KEPT, KFAC_GAMES, ON_CARTPOLE, SIX, kept_rows
from dopa_ext.analysis.groups import group_runs
from dopa_ext.analysis.runs import read_runs
from dopa_ext.analysis.statistics import score_groups

DOCS = Path(__file__).parent.parent / "docs"
MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
WHOLE, TENTHS, HUNDREDTHS, SHARE = "{:,.0f}", "{:.1f}", "{:.2f}", "{:.0%}"
NOT_RUN = "not run"
# By the folder of its runs, with the flags of `report`.
FIGURES = {name: [] for name in ("pong", "minatar", "pendulum", "mujoco", "cheetah", "offline")}
FIGURES |= {"memory": [], "demon": ["--metric=dormant_fraction"]}
FIGURES["dormancy"] = ["--metric=return", "--metric=dormant_fraction"]
NAMES = {"dqn": "DQN", "rainbow": "Rainbow", "quantile": "QR-DQN", "redo": "ReDo"}
ERRORS = json.loads((KEPT.parent / "parity/recorded/errors.json").read_text())
REFERENCES = {
    "dqn_mse": "Dopamine's `dqn`",
    "dqn_huber": "The same, with the Huber loss",
    "rainbow": "Its `rainbow`",
    "full_rainbow": "Its `full_rainbow`, with dueling and double Q-learning, and without noise",
    "quantile": "Its `quantile`",
    "iqn": "Its `implicit_quantile`, with the same taus",
    "fqf_quantiles": "The same at FQF's fractions, which are held uniform",
    "redo": "Its `labs/redo`. The scores, the chosen units and Adam's moments are compared too.",
    "replay": "Its replay's stacks and three-step sums",
    "breakout": "Its `AtariPreprocessing`: the frames, rewards and ends of 2,000 steps",
    "pong": "The same",
    "seaquest": "The same",
    "acktr_loss": "Stable-Baselines3's A2C, with SGD on both sides",
    "acktr_gaussian_loss": "The same, with continuous actions",
    "a2c": "Its A2C, with PyTorch's centred RMSProp",
    "ppo": "Its PPO",
    "kfac": "The explicit Kronecker product. The factors and the step's scale are compared too.",
    "kfac_periodic": "The same, with a decomposition every fourth update",
    "kfac_factored": "The same, with factored damping too",
    "fqf_fractions": "Gradient descent on the Wasserstein distance, found by quadrature",
}


class Headline(NamedTuple):
    agent: str
    measure: str
    study: str
    score: Callable[[list[dict]], float]  # It reads one run's rows.
    form: str
    published: str
    cases: tuple[str, ...]  # These are its cases of parity.


def last(metric: str) -> Callable[[list[dict]], float]:
    return lambda rows: rows[-1][metric]


HEADLINES = [
    Headline(
        "DQN",
        "[Pong](#pong), training return at 750,000 steps",
        "pong/dqn",
        last("train_return"),
        TENTHS,
        "-17.4 to -14.8",
        ("dqn_mse", "dqn_huber"),
    ),
    Headline(
        "Rainbow",
        "[Breakout](#breakout), training return over the first 250,000 steps",
        "breakout/rainbow",
        lambda rows: mean_return(rows[:5]),
        HUNDREDTHS,
        "1.7 to 1.8",
        ("rainbow",),
    ),
    Headline(
        "Rainbow",
        "[RoadRunner](#atari-100k) at 100,000 steps, data-efficient",
        "roadrunner/der_small",
        last("eval_return"),
        WHOLE,
        "9,600",
        ("full_rainbow",),
    ),
    Headline(
        "IQN",
        "[MinAtar's Breakout](#minatar) at 1,000,000 steps",
        "games/breakout_iqn",
        last("eval_return"),
        TENTHS,
        "None known",
        ("iqn",),
    ),
    Headline(
        "FQF",
        "[MinAtar's Breakout](#minatar) at 1,000,000 steps",
        "games/breakout_fqf",
        last("eval_return"),
        TENTHS,
        "None known",
        ("fqf_quantiles", "fqf_fractions"),
    ),
    Headline(
        "ReDo",
        "[DemonAttack](#demonattack), dormant units at 55,000 steps",
        "demon/redo",
        last("dormant_fraction"),
        SHARE,
        "2% at 100,000",
        ("redo",),
    ),
    Headline(
        "ACKTR",
        "[Hopper](#mujoco), training return at 1,000,000 steps",
        "mujoco/hopper_acktr",
        last("train_return"),
        WHOLE,
        "2,428",
        ("acktr_gaussian_loss", "kfac_periodic"),
    ),
    Headline(
        "ACKTR",
        "[Breakout](#breakout), training return at 2,000,000 steps",
        "breakout/acktr",
        last("train_return"),
        TENTHS,
        "53",
        ("acktr_loss", "kfac_periodic"),
    ),
]
# These are Young and Tian's training returns at 500,000 and at 1,000,000 steps.
YOUNG_TIAN = {"Breakout": ("8.3", "9.2"), "Freeway": ("35", "48"), "SpaceInvaders": ("27", "33")}


@functools.cache
def runs(study: str) -> dict[int, list[dict]]:
    folders = {int(path.name.rpartition("=")[2]): path for path in KEPT.glob(f"{study},seed=*")}
    return {seed: kept_rows(folders[seed]) for seed in sorted(folders)}


def seeds_of(study: str) -> str:
    return ", ".join(map(str, runs(study))) or NOT_RUN


def mean_return(rows: list[dict]) -> float:
    """Gives the mean over all the training episodes that ended in these iterations."""
    returns, counts = ([row[key] for row in rows] for key in ("train_return", "train_episodes"))
    return statistics.fmean(returns, counts)


def table(head: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) + "\n"


def final(beside: str | None, *rows: tuple) -> str:
    """Each row is a label, a study, a metric, its format and, with `beside`, a published figure."""
    lines = []
    for label, study, metric, form, *published in rows:
        if not (found := runs(study)):
            lines.append([label, "", "", NOT_RUN, "", *published])
            continue
        values = [own[-1][metric] for own in found.values()]
        cells = [seeds_of(study), "; ".join(map(form.format, values))]
        steps = WHOLE.format(min(own[-1]["steps"] for own in found.values()))
        lines.append([label, steps, *cells, form.format(statistics.fmean(values)), *published])
    return table(["", "Steps", "Seeds", "Last values", "Mean", *filter(None, [beside])], lines)


def by_step(steps: list[int], metric: str, form: str, *rows: tuple[str, ...]) -> str:
    """A row is a label and a study, or else the cells of published figures.

    A study's cell has each seed's first iteration from that step on.
    """

    def cell(study: str, step: int) -> str:
        found = (
            [row[metric] for row in own if row["steps"] >= step] for own in runs(study).values()
        )
        return "; ".join(form.format(values[0]) for values in found if values)

    def line(label: str, study: str) -> list[str]:
        return [label, seeds_of(study), *(cell(study, step) for step in steps)]

    lines = [line(*row) if len(row) == 2 else list(row) for row in rows]
    return table(["Thousands of steps", "Seeds", *(f"{step // 1000:,}" for step in steps)], lines)


def first_reaching(rows: list[dict], metric: str, target: float) -> dict | None:
    return next((row for row in rows if row[metric] is not None and row[metric] >= target), None)


def until(*rows: tuple[str, str, str, float]) -> str:
    """Each row is a label, a study, a metric and its target."""

    def cell(own: list[dict], metric: str, target: float) -> str:
        row = first_reaching(own, metric, target)
        return f"{row['steps'] / 1000:,.0f}" if row else f"not in {own[-1]['steps'] / 1000:,.0f}"

    lines = []
    for label, study, *goal in rows:
        cells = "; ".join(cell(own, *goal) for own in runs(study).values())
        lines.append([label, seeds_of(study), cells])
    return table(["", "Seeds", "Thousands of steps"], lines)


def winning_at_pong() -> str:
    lines = []
    for seed, own in runs("pong/pqn_quick").items():
        row = first_reaching(own, "eval_return", 15)
        prefix, row = ("", row) if row else ("not in ", own[-1])
        cells = [f"{prefix}{row['steps']:,}", f"{prefix}{row['elapsed_seconds'] / 60:.0f}"]
        evaluations = "; ".join(TENTHS.format(row["eval_return"]) for row in own)
        later = json.loads((KEPT / f"pong/pqn_quick,seed={seed}/evaluation.json").read_text())
        mean = f"{later['mean_return']:.1f} ± {stats.sem(later['returns']):.1f}"
        lines.append([str(seed), *cells, evaluations, mean])
    return table(["Seed", "Steps until +15", "Minutes", "Each evaluation", "20 new games"], lines)


def drifting() -> str:
    """Over the last three iterations, which are 15 rules."""
    lines = []
    for label, study in (("With recycling", "redo"), ("Without", "no_recycling")):
        found = runs(f"drifting/{study}").values()
        returns, dormant = (
            [statistics.fmean(row[metric] for row in own[-3:]) for own in found]
            for metric in ("train_return", "dormant_fraction")
        )
        accuracies = [2 * (total / 4000 - 1 / 8) for total in returns]
        margin = stats.sem(accuracies) * stats.t.ppf(0.975, len(accuracies) - 1)
        accuracy = f"{statistics.fmean(accuracies):.3f} ± {margin:.3f}"
        shares = "; ".join(map(SHARE.format, dormant))
        lines.append([label, "; ".join(map(WHOLE.format, returns)), accuracy, shares])
    return table(["", "Return", "Greedy accuracy", "Dormant"], lines)


def dormancy() -> str:
    """Returns are over the second half of a run."""
    lines, arms = [], []
    for label, study in (("With recycling", "redo"), ("Without", "no_recycling")):
        found = runs(f"dormancy/{study}").values()
        arms.append([mean_return(own[5:]) for own in found])
        shares = (
            "; ".join(SHARE.format(own[i]["dormant_fraction"]) for own in found) for i in (0, -1)
        )
        returns = "; ".join(map(TENTHS.format, arms[-1]))
        lines.append([label, *shares, returns, TENTHS.format(statistics.fmean(arms[-1]))])
    low, high = stats.ttest_ind(*arms, equal_var=False).confidence_interval()
    lines.append(["The gain", "", "", "", f"{(low + high) / 2:.1f} ± {(high - low) / 2:.1f}"])
    return table(["", "Dormant at first", "Dormant at the end", "Returns", "Mean"], lines)


def parity() -> str:
    lines = [
        [f"`{name}`", reference, f"{ERRORS[name]:.0e}" if ERRORS[name] else "Identical"]
        for name, reference in REFERENCES.items()
    ]
    return table(["Case", "Reference", "Largest error"], lines)


def headline() -> str:
    lines = []
    for row in HEADLINES:
        mean = row.form.format(statistics.fmean(map(row.score, runs(row.study).values())))
        seeds, error = seeds_of(row.study), max(ERRORS[case] for case in row.cases)
        lines.append([row.agent, row.measure, seeds, mean, row.published, f"{error:.0e}"])
    return table(["Agent", "Measure", "Seeds", "Ours", "Published", "Parity"], lines)


def by_game(study: str, names: tuple[str, ...], metric: str) -> list[str]:
    """Gives each seed's last value in each game. `study` has braces in the game's place."""
    found = (runs(study.format(name.lower())).values() for name in names)
    return ["; ".join(TENTHS.format(own[-1][metric]) for own in each) or NOT_RUN for each in found]


def games() -> str:
    _, aggregates, _ = score_groups(group_runs(read_runs([KEPT / "games"])[0]))
    iqm = {each.group: HUNDREDTHS.format(each.score) for each in aggregates}
    lines = [
        [NAMES.get(a, a.upper()), *by_game("games/{}_" + a, GAMES, "eval_return"), iqm[a]]
        for a in SIX
    ]
    return table(["", *GAMES, "Interquartile mean"], lines)


def kfac() -> str:
    arms = {
        "Baselines' settings": "kfac/{}_baselines",
        "Our files' settings": "games/{}_acktr",
        "With factored damping too": "kfac/{}_factored",
    }
    lines = [[label, *by_game(study, KFAC_GAMES, "train_return")] for label, study in arms.items()]
    return table(["", *KFAC_GAMES], lines)


def young_tian() -> str:
    rows = []
    for game, published in YOUNG_TIAN.items():
        rows += [(game, f"young_tian/{game.lower()}"), (f"{game}, published", "thirty", *published)]
    return by_step([500_000, 1_000_000], "train_return", TENTHS, *rows)


def breakout() -> str:
    """One of Dopamine's iterations is five of these runs'."""

    def line(label: str, study: str) -> list[str]:
        found = runs(f"breakout/{study}").values()
        means = ([mean_return(own[i - 5 : i]) for own in found if len(own) >= i] for i in (5, 10))
        cells = ("; ".join(map(HUNDREDTHS.format, each)) for each in means)
        return [label, seeds_of(f"breakout/{study}"), *cells]

    lines = [
        line("Rainbow", "rainbow"),
        ["Rainbow, published", "five", "1.7 to 1.8", "4.1 to 5.1"],
        line("QR-DQN", "quantile"),
        line("QR-DQN without importance weights", "unweighted_quantile"),
        ["QR-DQN, published", "five", "4.4 to 4.6", "17.7 to 19.1"],
    ]
    return table(["Steps", "Seeds", "Up to 250,000", "250,000 to 500,000"], lines)


def tables() -> dict[str, str]:
    score, training = ("eval_return", WHOLE), ("train_return", WHOLE)
    tenths, success = ("eval_return", TENTHS), ("eval_is_success", HUNDREDTHS)
    return {
        "headline": headline(),
        "parity": parity(),
        "games": games(),
        "young_tian": young_tian(),
        "kfac": kfac(),
        "cartpole": until(
            *((NAMES.get(a, a.upper()), f"cartpole/{a}", "eval_return", 475) for a in ON_CARTPOLE),
            ("Dopamine's `dqn_fourier_cartpole.gin`", "fourier/cartpole", "train_return", 195),
        ),
        "acrobot": final(None, ("DQN", "acrobot/dqn", *score)),
        "pong_quick": winning_at_pong(),
        "pong_dqn": by_step(
            [250_000, 500_000, 750_000],
            "train_return",
            TENTHS,
            ("DQN", "pong/dqn"),
            ("Published", "five", "-20.3 to -20.1", "-19.5 to -17.3", "-17.4 to -14.8"),
        ),
        "breakout": breakout(),
        "breakout_acktr": by_step(
            [1_000_000, 2_000_000],
            "train_return",
            TENTHS,
            ("ACKTR", "breakout/acktr"),
            ("Published", "one curve", "16", "53"),
            ("ACKTR, on the seed that chose its damping", "damping/exact"),
            ("The same with factored damping", "damping/factored"),
        ),
        "roadrunner": final(
            "Published", ("`rainbow/der_small`", "roadrunner/der_small", *score, "9,600")
        ),
        "drifting": drifting(),
        "dormancy": dormancy(),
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
