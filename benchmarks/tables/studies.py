"""The tables that each serve one study."""

import json
import statistics

import numpy as np
from scipy import stats

from benchmarks.learning import GAMES, KEPT, KFAC_GAMES, SIX
from benchmarks.tables.forms import (
    HUNDREDTHS,
    NOT_RUN,
    SHARE,
    TENTHS,
    WHOLE,
    Published,
    by_step,
    first_reaching,
    mean_return,
    runs,
    seeds_of,
    table,
)
from dopa_ext.analysis.groups import group_runs
from dopa_ext.analysis.runs import read_runs
from dopa_ext.analysis.statistics import mean_and_margin, score_groups

NAMES = {"dqn": "DQN", "rainbow": "Rainbow", "quantile": "QR-DQN", "redo": "ReDo"}
# These are Young and Tian's training returns at 500,000 and at 1,000,000 steps.
YOUNG_TIAN = {"Breakout": ("8.3", "9.2"), "Freeway": ("35", "48"), "SpaceInvaders": ("27", "33")}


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
        mean, margin = mean_and_margin(2 * (np.array(returns) / 4000 - 1 / 8))
        accuracy = f"{mean:.3f} ± {margin:.3f}"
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


def by_game(study: str, names: tuple[str, ...], metric: str) -> list[str]:
    """Gives each seed's last value in each game. `study` has braces in the game's place."""
    found = (runs(study.format(name.lower())).values() for name in names)
    return ["; ".join(TENTHS.format(own[-1][metric]) for own in each) or NOT_RUN for each in found]


def games() -> str:
    _, aggregates, _ = score_groups(group_runs(read_runs([KEPT / "games"])[0]))
    iqm = {s.group: f"{s.score:.2f} ({s.low:.2f} to {s.high:.2f})" for s in aggregates}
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
        rows.append((game, f"young_tian/{game.lower()}"))
        rows.append((f"{game}, published", Published("thirty", published)))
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
