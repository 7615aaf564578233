"""Searches for hyperparameters, and writes the best as best.gin. The same command goes on.

python -m dopa_ext.tune --base_dir runs/search --gin_files configs/dqn/cartpole.gin \\
    --search 'Adam.learning_rate = log_uniform(1e-5, 1e-2)' --trials 20 --seeds 0,1 --jobs 2
"""

import json
import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from dopa_ext import cli
from dopa_ext.configuration.files import read_statements
from dopa_ext.configuration.statements import Binding
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import begins, claim, claim_folder, user_path
from dopa_ext.runs.locks import locked
from dopa_ext.runs.state_files import replace_durably, writing_to
from dopa_ext.sweeps import backends, tuning
from dopa_ext.sweeps.checking import check
from dopa_ext.sweeps.plan import SEED, Run, make_plan
from dopa_ext.sweeps.search_space import Dimension, read_dimension
from dopa_ext.sweeps.study import Study, Trial

_FLAGS = flags.FlagValues()
flags.DEFINE_string("base_dir", None, "The folder that gets one folder for each trial.", _FLAGS)
cli.define_gin_files(_FLAGS)
flags.DEFINE_multi_string(
    "search",
    [],
    "'Name.parameter = ' and then uniform(a, b), log_uniform(a, b), int_uniform(a, b) or a list.",
    _FLAGS,
)
flags.DEFINE_integer("trials", 20, "How many, in all.", 1, tuning.MAX_TRIALS, _FLAGS)
backends.define_backend_flags(_FLAGS)


def _main() -> None:
    if not _FLAGS.dry_run:
        cli.require(_FLAGS, "base_dir", "the folder for this search")
    if not _FLAGS.gin_bindings:
        cli.require(_FLAGS, "gin_files", "a file such as configs/dqn/cartpole.gin")
    texts = cli.require(_FLAGS, "search", "one such as 'Adam.learning_rate = uniform(0.001, 0.01)'")
    backends.check_backend_flags(_FLAGS)
    space, base_dir = [*map(read_dimension, texts)], user_path(_FLAGS.base_dir or ".").absolute()
    study, best_file = Study(base_dir, space), base_dir / "best.gin"
    setting = _check_space(space, base_dir)
    if _FLAGS.base_dir:
        claim_folder(base_dir, "--base_dir")
        claim(best_file, begins(tuning.BEST_HEADING.encode()), "--base_dir")
        study.load(setting)
        for number in range(len(study.trials), _FLAGS.trials):
            _refuse_earlier_runs(base_dir / f"trial={number}")
    if _FLAGS.dry_run:
        cli.show(json.dumps({"search": [each.key for each in space], "trials": _FLAGS.trials}))
        return

    def runs_of(trial: Trial) -> list[Run]:
        return _runs(base_dir / f"trial={trial.number}", space, trial.values)

    backend = backends.make_backend(_FLAGS, _FLAGS.trials)
    with locked(base_dir):
        study.load(setting)  # Another search may have held the lock until now.
        tuning.search(study, _FLAGS.trials, runs_of, backend)
        best = study.best()
        assert best is not None
        given = read_statements(_FLAGS.gin_files, _FLAGS.gin_bindings)
        bound = {s.key for s in given if isinstance(s, Binding)} | best.values.keys()
        with writing_to(base_dir):
            text = tuning.best_configuration(runs_of(best)[0].folder, bound)
            replace_durably(best_file, text.encode())
    _conclude(best, best_file, setting["--seeds"])


def _runs(folder: Path, space: Sequence[Dimension], values: dict[str, Any]) -> list[Run]:
    bindings = [*_FLAGS.gin_bindings, *(each.binding(values[each.key]) for each in space)]
    runs = make_plan(folder, _FLAGS.gin_files, bindings, [], _FLAGS.seeds, False)
    return [run._replace(axes=len(space)) for run in runs]


def _check_space(space: Sequence[Dimension], base_dir: Path) -> dict[str, Any]:
    """Builds a run at both ends of each range, and with each choice. Gives what must not change."""
    keys = [each.key for each in space]
    if twice := [key for key in keys if keys.count(key) > 1 or key == SEED]:
        way_out = "Give seeds in --seeds" if twice[0] == SEED else "Give it once"
        raise ConfigError(f"--search cannot take {twice[0]} like this. {way_out}.")
    probes, space = [], sorted(space, key=lambda each: each.key)
    for i in range(max(len(each.extremes()) for each in space)):
        values = {each.key: each.extremes()[min(i, len(each.extremes()) - 1)] for each in space}
        runs = _runs(base_dir, space, values)
        probes.append(runs[0]._replace(folder=base_dir / "trial=none" / "--search"))
    signatures = [run.signature for run in check(probes, _FLAGS.gpus, _FLAGS.backend == "ray")]
    seeds = [run.seed for run in runs]
    if seeds == [None]:
        given = read_statements(_FLAGS.gin_files, _FLAGS.gin_bindings)
        seeds = [s.value for s in given if isinstance(s, Binding) and s.key == SEED][-1:]
    return {"--seeds": seeds, "configuration": signatures}


def _refuse_earlier_runs(folder: Path) -> None:
    if folder.is_symlink() or folder.exists():
        raise ConfigError(
            f"{folder} exists, but is no trial of this search, so it stays as it is. Move it away, "
            "or choose another --base_dir."
        )


def _conclude(best: Trial, best_file: Path, seeds: list[int | None]) -> None:
    first = 1 + max(seed or 0 for seed in seeds)
    fresh = ",".join(str(seed) for seed in range(first, first + 5))
    given = ["--base_dir", f"{best_file.parent}-check", "--gin_files", str(best_file)]
    logging.info(
        f"Trial {best.number} is the best, with {best.score:.4g}. That score is biased upwards, "
        "since the trial was chosen for it. Report what fresh seeds give, by this command:"
    )
    cli.show(shlex.join(["python", "-m", "dopa_ext.sweep", *given, "--seeds", fresh]))


if __name__ == "__main__":
    cli.run(_main, _FLAGS, __doc__)
