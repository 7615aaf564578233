"""The two tables that open the results page: the six agents' headline, and their parity."""

import json
import statistics
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.learning import KEPT
from benchmarks.tables.forms import (
    HUNDREDTHS,
    SHARE,
    TENTHS,
    WHOLE,
    mean_return,
    runs,
    seeds_of,
    table,
)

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
