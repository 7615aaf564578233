"""Trains an agent in tiny tasks whose answers are known, and says where it learns a wrong one.

python -m dopa_ext.check --gin_files examples/munchausen_dqn.gin
"""

import json
import os

from absl import flags

from dopa_ext import cli
from dopa_ext.core.errors import RunError
from dopa_ext.core.log import log_to_stderr
from dopa_ext.core.machine import usable_cores
from dopa_ext.probes.catalogue import PROBES
from dopa_ext.sweeps.local import limit_threads
from dopa_ext.sweeps.plan import parse_seeds

_FLAGS = flags.FlagValues()
flags.DEFINE_multi_string("gin_files", [], "A gin file.", flag_values=_FLAGS)
cli.define_gin_bindings(_FLAGS)
flags.DEFINE_string("seeds", None, "Such as 0,1,2. Without it, Runner.seed or 0.", _FLAGS)
flags.DEFINE_list("probes", [], f"Runs only these, of: {', '.join(PROBES)}.", _FLAGS)
flags.DEFINE_integer("jobs", None, "Runs at a time. Without it, up to 4 cores.", 1, None, _FLAGS)
flags.DEFINE_string("out", None, "A new folder that keeps each run, for TensorBoard.", _FLAGS)
flags.DEFINE_bool("json", False, "Print one JSON object, in place of the lines.", _FLAGS)


def _main() -> None:
    if not _FLAGS.gin_bindings:
        cli.require(_FLAGS, "gin_files", "a file such as configs/dqn/cartpole.gin")
    seeds = [] if _FLAGS.seeds is None else parse_seeds(_FLAGS.seeds)
    # Networks this small are fastest on one core.
    limit_threads(1)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    log_to_stderr(each_message_once=True)
    from dopa_ext.probes.checking import run_probes

    agent, verdicts = (_FLAGS.gin_files, _FLAGS.gin_bindings), {}
    jobs = _FLAGS.jobs or min(usable_cores(), 4)  # Each job holds a TensorFlow of its own.
    for name, verdict in run_probes(*agent, seeds, _FLAGS.probes, jobs, _FLAGS.out):
        verdicts[name] = verdict.as_json()
        if not _FLAGS.json:
            cli.show(f"{name:<24}{verdict}")
    if _FLAGS.json:
        cli.show(json.dumps(verdicts))
    if failed := [name for name, each in verdicts.items() if each["outcome"] == "failed"]:
        raise RunError(f"the agent failed {len(failed)} of the probes. Start with '{failed[0]}'.")


if __name__ == "__main__":
    cli.run(_main, _FLAGS, __doc__)
