"""Searches for hyperparameters, and writes the best as best.gin. The same command goes on.

python -m dopa_ext.tune --base_dir runs/search --gin_files configs/dqn/cartpole.gin \\
    --search 'Adam.learning_rate = log_uniform(1e-5, 1e-2)' --trials 20 --seeds 0,1 --jobs 2
"""

import json
import logging
import shlex
from pathlib import Path

from absl import flags

from dopa_ext import cli
from dopa_ext.core.locks import locked
from dopa_ext.core.ownership import user_path
from dopa_ext.sweeps import backends, tuning
from dopa_ext.sweeps.search_plan import SearchPlan
from dopa_ext.sweeps.search_space import read_dimension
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
    plan = SearchPlan(base_dir, space, _FLAGS.gin_files, _FLAGS.gin_bindings, _FLAGS.seeds)
    study = Study(base_dir, space)
    if _FLAGS.base_dir:
        plan.open(study, _FLAGS.trials)
    backends.share_cores(_FLAGS, _FLAGS.trials)
    plan = plan.checked(study, _FLAGS.gpus, elsewhere=_FLAGS.backend == "ray")
    if _FLAGS.dry_run:
        cli.show(json.dumps({"search": [each.key for each in space], "trials": _FLAGS.trials}))
        return
    backend = backends.make_backend(_FLAGS, _FLAGS.trials)
    with locked(base_dir):
        plan.open(study, _FLAGS.trials)  # Another search may have held the lock until now.
        best = tuning.search(study, _FLAGS.trials, plan.runs_of, backend)
        best_file = plan.write_best(study, best)
    _conclude(best, best_file, plan.chosen_seeds())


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
