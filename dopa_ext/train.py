"""Trains an agent. The same command again resumes the run.

python -m dopa_ext.train --base_dir runs/cartpole --gin_files configs/dqn/cartpole.gin
"""

import json

from absl import flags

import dopa_ext
from dopa_ext import cli

_FLAGS = flags.FlagValues()
flags.DEFINE_string("base_dir", None, "The run's folder.", _FLAGS)
cli.define_gin_flags(_FLAGS)
flags.DEFINE_bool("skip_damaged_replay", False, "Resume without damaged replay files.", _FLAGS)


def _main() -> None:
    if not _FLAGS.dry_run:
        cli.require(_FLAGS, "base_dir", "the folder for this run")
    if not _FLAGS.gin_bindings:
        cli.require(_FLAGS, "gin_files", "a file such as configs/dqn/cartpole.gin")
    dopa_ext.load_gin_configs(_FLAGS.gin_files, _FLAGS.gin_bindings)
    runner = dopa_ext.Runner(_FLAGS.base_dir)
    consents = (_FLAGS.allow_changed_config, _FLAGS.skip_damaged_replay)
    if _FLAGS.dry_run:
        cli.show(json.dumps(runner.dry_run(*consents)))
    else:
        runner.run_experiment(*consents)


if __name__ == "__main__":
    cli.run(_main, _FLAGS, __doc__)
