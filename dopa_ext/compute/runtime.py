"""Settles the device, the threads and the precision for this process."""

import contextlib
import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

import cv2

from dopa_ext.compute.backend import native_log_hidden, tf
from dopa_ext.compute.dispatch import eagerly
from dopa_ext.core import machine
from dopa_ext.core.errors import ConfigError

Device = Literal["auto", "cpu", "gpu"]
Precision = Literal["auto", "float32", "bfloat16"]
_FIRST_GPU_WITH_BFLOAT16 = (8, 0)


class Runtime(NamedTuple):
    device: Device
    precision: Precision
    num_threads: int
    gpus: list[str]

    @contextlib.contextmanager
    def scope(self, eager: bool = False) -> Iterator[None]:
        """Everything that makes or uses a variable runs inside this."""
        # A GPU is TensorFlow's own first choice, and then it may keep small tensors on the host.
        device = tf.device("/CPU:0") if self.device == "cpu" else contextlib.nullcontext()
        with device, eagerly(eager or tf.config.functions_run_eagerly()):
            yield

    def check_threads(self) -> None:
        """Training needs the number asked for, which changes the last bits. A dry run does not."""
        if self.num_threads != (actual := _threads_in_force()):
            raise ConfigError(
                f"Runner.num_threads is {self.num_threads}, but TensorFlow already runs with "
                f"{actual} in this process. Bind {actual}, or start a new process."
            )


def configure(device: Device, precision: Precision, num_threads: int | Literal["auto"]) -> Runtime:
    cv2.setNumThreads(0)  # Its images are too small to gain from threads.
    with native_log_hidden():
        gpus = [] if device == "cpu" else tf.config.get_visible_devices("GPU")[:1]
        # Devices are fixed once TensorFlow has run anything; `scope` holds all the same.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices(gpus, "GPU")
            for gpu in gpus:
                tf.config.experimental.set_memory_growth(gpu, True)
    if device == "gpu" and not gpus:
        raise ConfigError(
            "Runner.device is 'gpu', but TensorFlow sees none. Install 'tensorflow[and-cuda]' "
            "and check CUDA_VISIBLE_DEVICES, or bind Runner.device = 'cpu'."
        )
    details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
    if gpus:
        tf.config.experimental.enable_op_determinism()
        has_bfloat16 = details[0].get("compute_capability", (0, 0)) >= _FIRST_GPU_WITH_BFLOAT16
    else:
        has_bfloat16 = machine.processor_has_bfloat16()
    if precision == "auto":
        precision = "bfloat16" if has_bfloat16 else "float32"
    names = [detail.get("device_name", "GPU") for detail in details]
    return Runtime("gpu" if gpus else "cpu", precision, _set_threads(num_threads), names)


def _set_threads(wanted: int | Literal["auto"]) -> int:
    threading = tf.config.threading
    if wanted == "auto":
        # Sweeps and cluster schedulers give a process its share of the cores this way.
        share = os.environ.get("OMP_NUM_THREADS", "")
        cores = machine.usable_cores()
        cores = min(cores, int(share) or cores) if share.isdecimal() else cores
        count = threading.get_intra_op_parallelism_threads() or cores
    else:
        count = wanted
    try:
        threading.set_intra_op_parallelism_threads(count)
        threading.set_inter_op_parallelism_threads(min(count, 2))
    except RuntimeError:  # They are fixed once TensorFlow has run anything.
        return _threads_in_force() if wanted == "auto" else count
    return count


def _threads_in_force() -> int:
    return tf.config.threading.get_intra_op_parallelism_threads() or machine.usable_cores()
