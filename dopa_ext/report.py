"""Draws learning curves and tabulates final scores, from run folders or sweep folders.

python -m dopa_ext.report runs/rates --out runs/rates/report
"""

from absl import flags

from dopa_ext import cli
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import user_path

_FLAGS = flags.FlagValues()
flags.DEFINE_string("out", "report", "Gets index.html, curves.png and scores.csv.", _FLAGS)


def _main(*folders: str) -> None:
    if not folders:
        raise ConfigError("Name one or more run or sweep folders.")
    from dopa_ext.analysis.page import write_report

    cli.show(write_report([user_path(folder) for folder in folders], user_path(_FLAGS.out)))


if __name__ == "__main__":
    cli.run(_main, _FLAGS, __doc__, arguments=True)
