"""Scores a trained policy on fresh episodes, and prints the result as JSON.

python -m dopa_ext.evaluate --base_dir runs/cartpole --episodes 10

With the folder of a sweep or a search, it prints one line for each run.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import flags

from dopa_ext import cli
from dopa_ext.core.errors import ConfigError, ReportedError, RunError
from dopa_ext.core.ownership import user_path

_FLAGS = flags.FlagValues()
cli.define_policy_flags(_FLAGS)
cli.define_gin_bindings(_FLAGS)
flags.DEFINE_integer("episodes", 10, "How many to play.", lower_bound=1, flag_values=_FLAGS)
flags.DEFINE_integer("seed", 0, "For the episodes.", lower_bound=0, flag_values=_FLAGS)
flags.DEFINE_string("video", None, "An .mp4 file to film the episodes into.", _FLAGS)
flags.DEFINE_bool("show_distribution", False, "Film the predicted returns too.", _FLAGS)


def _main() -> None:
    base_dir = user_path(cli.require(_FLAGS, "base_dir", "the folder of a run or a sweep"))
    checkpoint = cli.chosen_checkpoint(_FLAGS)
    if _FLAGS.show_distribution:
        cli.require(_FLAGS, "video", "the .mp4 file that --show_distribution draws into")
    from dopa_ext.policies.evaluation import evaluate

    def score(folder: Path) -> dict[str, Any]:
        episodes = (_FLAGS.episodes, _FLAGS.seed, _FLAGS.gin_bindings)
        return evaluate(str(folder), checkpoint, *episodes, _FLAGS.video, _FLAGS.show_distribution)

    if runs := _runs_inside(base_dir):
        _score_each(base_dir, runs, score)
    else:
        cli.show(json.dumps(score(base_dir)))


def _runs_inside(base_dir: Path) -> list[Path]:
    """Gives the runs of a sweep or a search, and none for the folder of one run."""
    if os.path.lexists(base_dir / "checkpoints"):
        return []
    patterns = ("*/checkpoints", "*/train.log", "*/*/checkpoints", "*/*/train.log")
    return sorted({path.parent for pattern in patterns for path in base_dir.glob(pattern)})


def _score_each(base_dir: Path, runs: list[Path], score: Callable[[Path], dict[str, Any]]) -> None:
    """A run that cannot be scored stops no other."""
    if _FLAGS.video:
        raise ConfigError(f"--video films one run. Give a --base_dir such as {runs[0]}.")
    failures = []
    for folder in runs:
        name = str(folder.relative_to(base_dir))
        try:
            cli.show(json.dumps({"run": name, **score(folder)}))
        except ReportedError as error:
            failures.append(f"{name}: {error.message}")
    if len(failures) == len(runs):
        raise ConfigError(f"No run in {base_dir} could be scored. {failures[0]}")
    if failures:
        lines = "".join(f"\n  {failure}" for failure in failures)
        raise RunError(f"{len(failures)} of {len(runs)} runs could not be scored:{lines}")


if __name__ == "__main__":
    cli.run(_main, _FLAGS, __doc__)
