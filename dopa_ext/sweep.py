"""Trains every combination of the grid's values, with every seed. The same command resumes.

python -m dopa_ext.sweep --base_dir runs/rates --gin_files configs/dqn/cartpole.gin \\
    --grid 'Adam.learning_rate = [1e-3, 1e-4]' --seeds 0,1,2 --jobs 2
"""

import json
import os
import shlex
import sys

from absl import flags

from dopa_ext import cli
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import claim_folder, user_path
from dopa_ext.sweeps.checking import check, check_axes
from dopa_ext.sweeps.local import LocalBackend, threads_for
from dopa_ext.sweeps.plan import make_plan
from dopa_ext.sweeps.ray_backend import RayBackend
from dopa_ext.sweeps.scheduling import Backend, run_all

_FLAGS = flags.FlagValues()
flags.DEFINE_string("base_dir", None, "The folder that gets one folder for each run.", _FLAGS)
cli.define_gin_flags(_FLAGS)
flags.DEFINE_multi_string("grid", [], "One axis, such as 'Agent.gamma = [0.9, 0.99]'.", _FLAGS)
flags.DEFINE_string("seeds", None, "Such as 0,1,2. Without it: Runner.seed, or else 0.", _FLAGS)
flags.DEFINE_integer("jobs", None, "Runs at a time.", lower_bound=1, flag_values=_FLAGS)
flags.DEFINE_list("gpus", [], "GPU numbers, such as 0,1. Each run gets one.", _FLAGS)
flags.DEFINE_bool("print", False, "Print each run's command, and run nothing.", _FLAGS)
flags.DEFINE_enum("backend", "local", ["local", "ray"], "Where the runs train.", _FLAGS)
flags.DEFINE_string("ray_address", None, "The Ray cluster to join, as host:port.", _FLAGS)
flags.DEFINE_float("ray_gpus", 0, "GPUs that Ray reserves a run.", 0, flag_values=_FLAGS)


def _main() -> None:
    if not _FLAGS.dry_run:
        cli.require(_FLAGS, "base_dir", "the folder for this sweep")
    if not _FLAGS.gin_bindings:
        cli.require(_FLAGS, "gin_files", "a file such as configs/dqn/cartpole.gin")
    _check_backend_flags()
    base_dir = user_path(_FLAGS.base_dir or ".").absolute()
    bindings = list(_FLAGS.gin_bindings)
    if _FLAGS.print and _FLAGS.jobs:
        bindings.insert(0, f"Runner.num_threads = {threads_for(_FLAGS.jobs)}")
    runs = make_plan(
        base_dir, _FLAGS.gin_files, bindings, _FLAGS.grid, _FLAGS.seeds, _FLAGS.allow_changed_config
    )
    if _FLAGS.print:
        check_axes(runs[0])
        cli.show("\n".join(shlex.join([sys.executable, *run.arguments()]) for run in runs))
        return
    if _FLAGS.base_dir:
        claim_folder(base_dir, "--base_dir")
    runs = check(runs, _FLAGS.gpus, elsewhere=_FLAGS.backend == "ray")
    if _FLAGS.dry_run:
        cli.show(json.dumps({"runs": [run.folder.name for run in runs]}))
        return
    backend: Backend
    if _FLAGS.backend == "ray":
        backend = RayBackend(_FLAGS.ray_address, _FLAGS.jobs, _FLAGS.ray_gpus)
    else:
        backend = LocalBackend(min(_FLAGS.jobs or len(_FLAGS.gpus) or 1, len(runs)), _FLAGS.gpus)
    run_all(base_dir, runs, backend)
    cli.show(f"All {len(runs)} runs are finished, in {base_dir}")


def _check_backend_flags() -> None:
    if _FLAGS.backend == "ray":
        cli.require(_FLAGS, "ray_address", "the host:port of a running Ray cluster")
        if _FLAGS.gpus:
            raise ConfigError("Ray hands out the GPUs itself. Use --ray_gpus 1 in place of --gpus.")
    elif _FLAGS.ray_address or _FLAGS.ray_gpus:
        raise ConfigError("--ray_address and --ray_gpus need --backend ray. Add it.")
    elif _FLAGS.print and _FLAGS.gpus:
        raise ConfigError("--print cannot hand out GPUs. Leave --gpus to your scheduler.")
    elif not all(gpu.isdigit() or gpu.startswith(("GPU-", "MIG-")) for gpu in _FLAGS.gpus):
        raise ConfigError(f"--gpus {','.join(_FLAGS.gpus)} is unclear. Give numbers, as in 0,1.")
    preset = os.environ.get("CUDA_VISIBLE_DEVICES")
    for gpu in _FLAGS.gpus:
        if preset is not None and gpu not in preset.replace(" ", "").split(","):
            raise ConfigError(
                f"--gpus names the card {gpu}, but CUDA_VISIBLE_DEVICES={preset} allows this job "
                "only those. Name them as that variable does."
            )


if __name__ == "__main__":
    cli.run(_main, _FLAGS, __doc__)
