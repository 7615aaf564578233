"""Writes a trained policy's play as a Minari data set, for `Runner.dataset`.

python -m dopa_ext.record --base_dir runs/cartpole --steps 20000 --out data/cartpole-v0
"""

import json

from absl import flags

from dopa_ext import cli
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import user_path

_FLAGS = flags.FlagValues()
cli.define_policy_flags(_FLAGS)
cli.define_gin_bindings(_FLAGS)
flags.DEFINE_string("out", None, "The data set's folder, new or empty.", _FLAGS)
flags.DEFINE_integer("steps", 100_000, "How many steps to record.", 1, flag_values=_FLAGS)
flags.DEFINE_float("epsilon", 0.0, "The share of uniformly random actions.", flag_values=_FLAGS)
flags.DEFINE_integer("seed", 0, "Seeds the episodes and the random actions.", 0, flag_values=_FLAGS)


def _main() -> None:
    base_dir = cli.require(_FLAGS, "base_dir", "the folder of a training run")
    checkpoint = cli.chosen_checkpoint(_FLAGS)
    out = user_path(cli.require(_FLAGS, "out", "a new or empty folder"))
    if not 0 <= _FLAGS.epsilon <= 1:
        raise ConfigError(f"--epsilon {_FLAGS.epsilon} is no share. Give a number from 0 to 1.")
    from dopa_ext.policies.recording import record

    settings = (_FLAGS.steps, _FLAGS.epsilon, _FLAGS.seed, _FLAGS.gin_bindings)
    cli.show(json.dumps(record(base_dir, checkpoint, out, *settings)))


if __name__ == "__main__":
    cli.run(_main, _FLAGS, __doc__)
