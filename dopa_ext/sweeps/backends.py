"""These flags say where the runs of a sweep or a search train."""

import os

from absl import flags

from dopa_ext.core.errors import ConfigError
from dopa_ext.sweeps.local import LocalBackend, limit_threads, threads_for
from dopa_ext.sweeps.ray_backend import RayBackend
from dopa_ext.sweeps.scheduling import Backend


def define_backend_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("seeds", None, "Such as 0,1,2. Without it: Runner.seed, or else 0.", values)
    flags.DEFINE_integer("jobs", None, "Runs at a time.", lower_bound=1, flag_values=values)
    flags.DEFINE_list("gpus", [], "GPU numbers, such as 0,1. Each run gets one.", values)
    flags.DEFINE_enum("backend", "local", ["local", "ray"], "Where the runs train.", values)
    flags.DEFINE_string("ray_address", None, "The Ray cluster to join, as host:port.", values)
    flags.DEFINE_float("ray_gpus", 0, "GPUs that Ray reserves a run.", 0, flag_values=values)


def check_backend_flags(values: flags.FlagValues) -> None:
    if values.backend == "ray":
        if not values.ray_address:
            raise ConfigError(
                "--ray_address is missing. Give the host:port of a running Ray cluster."
            )
        if values.gpus:
            raise ConfigError("Ray hands out the GPUs itself. Use --ray_gpus 1 in place of --gpus.")
    elif values.ray_address or values.ray_gpus:
        raise ConfigError("--ray_address and --ray_gpus need --backend ray. Add it.")
    elif not all(gpu.isdigit() or gpu.startswith(("GPU-", "MIG-")) for gpu in values.gpus):
        raise ConfigError(f"--gpus {','.join(values.gpus)} is unclear. Give numbers, as in 0,1.")
    preset = os.environ.get("CUDA_VISIBLE_DEVICES")
    for gpu in values.gpus:
        if preset is not None and gpu not in preset.replace(" ", "").split(","):
            raise ConfigError(
                f"--gpus names the card {gpu}, but CUDA_VISIBLE_DEVICES={preset} allows this job "
                "only those. Name them as that variable does."
            )


def share_cores(values: flags.FlagValues, most_jobs: int) -> None:
    """Call this before the configurations are checked, since that imports TensorFlow for all."""
    limit_threads(threads_for(_local_jobs(values, most_jobs)))


def make_backend(values: flags.FlagValues, most_jobs: int) -> Backend:
    if values.backend == "ray":
        return RayBackend(values.ray_address, values.jobs, values.ray_gpus)
    return LocalBackend(_local_jobs(values, most_jobs), values.gpus)


def _local_jobs(values: flags.FlagValues, most_jobs: int) -> int:
    return min(values.jobs or len(values.gpus) or 1, most_jobs)
