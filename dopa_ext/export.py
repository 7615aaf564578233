"""Writes a trained policy as a SavedModel or an ONNX file, which runs without dopa_ext.

python -m dopa_ext.export --base_dir runs/cartpole --out cartpole.onnx
"""

from absl import flags

from dopa_ext import cli
from dopa_ext.core.ownership import user_path

_FLAGS = flags.FlagValues()
cli.define_policy_flags(_FLAGS)
flags.DEFINE_string("out", None, "The folder of a SavedModel, or the ONNX file.", _FLAGS)
flags.DEFINE_enum("format", None, ["saved_model", "onnx"], "By default, as --out ends.", _FLAGS)


def _main() -> None:
    base_dir = cli.require(_FLAGS, "base_dir", "the folder of a training run")
    checkpoint = cli.chosen_checkpoint(_FLAGS)
    out = user_path(cli.require(_FLAGS, "out", "the path to write"))
    from dopa_ext.policies.exporting import export

    onnx = _FLAGS.format == "onnx" if _FLAGS.format else out.suffix == ".onnx"
    export(base_dir, checkpoint, out, onnx)
    cli.show(out)


if __name__ == "__main__":
    cli.run(_main, _FLAGS, __doc__)
