"""Scores a trained policy on fresh episodes, and prints the result as JSON.

python -m dopa_ext.evaluate --base_dir runs/cartpole --episodes 10
"""

import json

from absl import flags

from dopa_ext import cli

_FLAGS = flags.FlagValues()
cli.define_policy_flags(_FLAGS)
cli.define_gin_bindings(_FLAGS)
flags.DEFINE_integer("episodes", 10, "How many to play.", lower_bound=1, flag_values=_FLAGS)
flags.DEFINE_integer("seed", 0, "For the episodes.", lower_bound=0, flag_values=_FLAGS)
flags.DEFINE_string("video", None, "An .mp4 file to film the episodes into.", _FLAGS)
flags.DEFINE_bool("show_distribution", False, "Film the predicted returns too.", _FLAGS)


def _main() -> None:
    base_dir = cli.require(_FLAGS, "base_dir", "the folder of a training run")
    checkpoint = cli.chosen_checkpoint(_FLAGS)
    if _FLAGS.show_distribution:
        cli.require(_FLAGS, "video", "the .mp4 file that --show_distribution draws into")
    from dopa_ext.policies.evaluation import evaluate

    result = evaluate(
        base_dir,
        checkpoint,
        _FLAGS.episodes,
        _FLAGS.seed,
        _FLAGS.gin_bindings,
        _FLAGS.video,
        _FLAGS.show_distribution,
    )
    cli.show(json.dumps(result))


if __name__ == "__main__":
    cli.run(_main, _FLAGS, __doc__)
