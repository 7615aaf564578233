"""Draws learning curves and tabulates final scores, from run folders or sweep folders.

python -m dopa_ext.report runs/rates --out runs/rates/report
"""

from absl import flags

from dopa_ext import cli
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import user_path

_FLAGS = flags.FlagValues()
flags.DEFINE_string("out", "report", "Gets index.html, the figures, and their numbers.", _FLAGS)
flags.DEFINE_multi_string("metric", [], "A key of metrics.jsonl to draw, or 'return'.", _FLAGS)
flags.DEFINE_enum("format", "png", ["png", "pdf", "svg"], "The format of the figures.", _FLAGS)
flags.DEFINE_enum("against", None, ["steps", "time"], "The x axis. By default, both.", _FLAGS)
flags.DEFINE_integer("smooth", 1, "Iterations in each running mean.", 1, flag_values=_FLAGS)
flags.DEFINE_multi_string("label", [], "FOLDER=TEXT names the runs in that folder.", _FLAGS)


def _main(*folders: str) -> None:
    if not folders:
        raise ConfigError("Name one or more run or sweep folders.")
    from dopa_ext.analysis.report_files import write_report

    options = (_FLAGS.metric, _FLAGS.format, _FLAGS.against, _FLAGS.smooth, _FLAGS.label)
    out = user_path(_FLAGS.out)
    table = write_report(list(map(user_path, folders)), out, *options)
    cli.show(f"{out / 'index.html'}\n{table}")


if __name__ == "__main__":
    cli.run(_main, _FLAGS, __doc__, arguments=True)
