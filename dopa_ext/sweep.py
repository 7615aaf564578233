"""Trains every combination of the grid's values, with every seed. The same command resumes.

python -m dopa_ext.sweep --base_dir runs/rates --gin_files configs/dqn/cartpole.gin \\
    --grid 'Adam.learning_rate = [1e-3, 1e-4]' --seeds 0,1,2 --jobs 2
"""

import json
import logging
import shlex
import sys
from pathlib import Path

from absl import flags

from dopa_ext import cli
from dopa_ext.core.errors import ConfigError, RunError
from dopa_ext.core.locks import locked
from dopa_ext.core.ownership import claim_folder, user_path
from dopa_ext.runs.run_folder import CONFIG
from dopa_ext.sweeps import backends
from dopa_ext.sweeps.checking import check, check_axes
from dopa_ext.sweeps.local import threads_for
from dopa_ext.sweeps.plan import make_plan
from dopa_ext.sweeps.sweeping import run_all

_FLAGS = flags.FlagValues()
flags.DEFINE_string("base_dir", None, "The folder that gets one folder for each run.", _FLAGS)
cli.define_gin_flags(_FLAGS)
flags.DEFINE_multi_string("grid", [], "One axis, such as 'Agent.gamma = [0.9, 0.99]'.", _FLAGS)
flags.DEFINE_multi_string(
    "variants", [], "Gin files to compare, as a.gin,b.gin. Each is read after --gin_files.", _FLAGS
)
flags.DEFINE_bool("print", False, "Print each run's command, and run nothing.", _FLAGS)
backends.define_backend_flags(_FLAGS)


def _main() -> None:
    if not _FLAGS.dry_run:
        cli.require(_FLAGS, "base_dir", "the folder for this sweep")
    if not (_FLAGS.gin_bindings or _FLAGS.variants):
        cli.require(_FLAGS, "gin_files", "a file such as configs/dqn/cartpole.gin")
    if _FLAGS.print and _FLAGS.gpus:
        raise ConfigError("--print cannot hand out GPUs. Leave --gpus to your scheduler.")
    backends.check_backend_flags(_FLAGS)
    base_dir = user_path(_FLAGS.base_dir or ".").absolute()
    bindings = list(_FLAGS.gin_bindings)
    if _FLAGS.print and _FLAGS.jobs:
        bindings.insert(0, f"Runner.num_threads = {threads_for(_FLAGS.jobs)}")
    variants = [name.strip() for text in _FLAGS.variants for name in text.split(",")]
    axes = (_FLAGS.grid, _FLAGS.seeds, _FLAGS.allow_changed_config, variants)
    runs = make_plan(base_dir, _FLAGS.gin_files, bindings, *axes)
    if _FLAGS.print:
        check_axes(runs[0])
        cli.show("\n".join(shlex.join([sys.executable, *run.arguments()]) for run in runs))
        return
    if _FLAGS.base_dir:
        claim_folder(base_dir, "--base_dir")
    backends.share_cores(_FLAGS, len(runs))
    runs = check(runs, _FLAGS.gpus, elsewhere=_FLAGS.backend == "ray")
    if _FLAGS.dry_run:
        cli.show(json.dumps({"runs": [run.folder.name for run in runs]}))
        return
    backend = backends.make_backend(_FLAGS, len(runs))
    with locked(base_dir):
        failed = run_all(runs, backend)
    if not failed:
        cli.show(f"All {len(runs)} runs are finished, in {base_dir}")
    _show_scores([run.folder for run in runs if (run.folder / CONFIG).exists()])
    if failed:
        raise RunError(f"{len(failed)} of {len(runs)} runs failed. The same command retries them.")


def _show_scores(folders: list[Path]) -> None:
    from dopa_ext.analysis.score_table import table_of_runs

    try:
        table, notes = table_of_runs(folders)
    except ConfigError:
        logging.info("No run has a return to show.")
        return
    for note in notes:
        logging.warning(note)
    cli.show(table)


if __name__ == "__main__":
    cli.run(_main, _FLAGS, __doc__)
