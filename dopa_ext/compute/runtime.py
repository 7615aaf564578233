"""Chooses the device, the threads and the precision for this process."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import cv2

from dopa_ext.compute.backend import native_log_hidden, tf
from dopa_ext.compute.dispatch import eagerly, with_xla
from dopa_ext.core import machine
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.machine import Device, Precision, Xla

_FIRST_GPU_WITH_BFLOAT16 = (8, 0)
_HOW_TO_GET_A_GPU = (
    'In the clone: pip install ".[gpu]". If that is done, check nvidia-smi and '
    "CUDA_VISIBLE_DEVICES, and set TF_CPP_MIN_LOG_LEVEL=0 to hear TensorFlow's reason. Or bind "
    "Runner.device = 'cpu'."
)
_settings = tf.config.experimental


class Runtime(NamedTuple):
    device: Device
    precision: Precision
    num_threads: int
    gpus: list[str]

    @contextlib.contextmanager
    def scope(self, eager: bool = False, xla: Xla = "auto") -> Iterator[None]:
        """Gives the context in which every variable must be made and used."""
        # A GPU is TensorFlow's own first choice, and then it may keep small tensors on the host.
        device = tf.device("/CPU:0") if self.device == "cpu" else contextlib.nullcontext()
        with device, eagerly(eager or tf.config.functions_run_eagerly()), with_xla(xla):
            yield

    def explain(self) -> str:
        threads = f"{self.num_threads} thread{'s' * (self.num_threads > 1)}"
        if not self.gpus:
            return f"Training on the CPU, {machine.processor_name()}: {self.precision}, {threads}."
        rounds = self.precision == "float32" and _settings.tensor_float_32_execution_enabled()
        products = " with TF32 products where the card has them" * rounds
        return f"Training on the GPU, {self.gpus[0]}: {self.precision}{products}."

    def check_threads(self) -> None:
        """Refuses another number of threads than the one asked for, as it changes the last bits.

        Training needs this check, and a dry run does not.
        """
        if self.num_threads != (actual := _threads_in_force()):
            raise ConfigError(
                f"Runner.num_threads is {self.num_threads}, but TensorFlow already runs with "
                f"{actual} in this process. Bind {actual}, or start a new process."
            )


def configure(
    device: Device,
    precision: Precision,
    num_threads: int | Literal["auto"],
    deterministic: bool = True,
    tensor_float_32: bool = True,
) -> Runtime:
    cv2.setNumThreads(0)  # Its images are too small to gain from threads.
    details = _take_gpu(device)
    _settings.enable_tensor_float_32_execution(tensor_float_32)
    if details is None:
        has_bfloat16 = machine.processor_has_bfloat16()
    else:
        has_bfloat16 = details.get("compute_capability", (0, 0)) >= _FIRST_GPU_WITH_BFLOAT16
        if deterministic:
            _settings.enable_op_determinism()
    if precision == "auto":
        precision = "bfloat16" if has_bfloat16 else "float32"
    names = [] if details is None else [details.get("device_name", "GPU")]
    return Runtime("gpu" if names else "cpu", precision, _set_threads(num_threads), names)


def count_gpus() -> int:
    with native_log_hidden():
        return len(tf.config.list_physical_devices("GPU"))


@contextlib.contextmanager
def full_float32() -> Iterator[None]:
    """Turns TF32 off in the block, for eager products that its ten bits would spoil."""
    before = _settings.tensor_float_32_execution_enabled()
    _settings.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        _settings.enable_tensor_float_32_execution(before)


def _take_gpu(device: Device) -> dict[str, Any] | None:
    """Hides every GPU but the first, and gives that GPU's details."""
    with native_log_hidden():
        gpus = [] if device == "cpu" else tf.config.get_visible_devices("GPU")[:1]
        # Devices are fixed once TensorFlow has run anything; `scope` holds all the same.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices(gpus, "GPU")
    if gpus:
        return _settings.get_device_details(gpus[0])
    if device == "gpu":
        raise ConfigError(f"Runner.device is 'gpu', but TensorFlow sees none. {_HOW_TO_GET_A_GPU}")
    if device == "auto" and machine.has_nvidia_card() and not count_gpus():
        logging.warning(
            f"This machine has an NVIDIA card, but TensorFlow cannot use it. {_HOW_TO_GET_A_GPU}"
        )
    return None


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
    except RuntimeError:  # The threads are fixed once TensorFlow has run anything.
        return _threads_in_force() if wanted == "auto" else count
    return count


def _threads_in_force() -> int:
    return tf.config.threading.get_intra_op_parallelism_threads() or machine.usable_cores()
