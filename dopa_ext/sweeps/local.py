"""Trains runs as processes of this machine, which share its cores and GPUs."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from dopa_ext.core.machine import usable_cores
from dopa_ext.sweeps.run import Run

_PR_SET_PDEATHSIG = 1


class Training(subprocess.Popen[bytes]):
    """This is one run's `train` process, on either backend."""

    def __init__(self, run: Run, threads: int, gpu: str | None) -> None:
        self.gpu = gpu
        variables = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        if gpu is not None:
            variables["CUDA_VISIBLE_DEVICES"] = gpu
        with run.open_log() as log:
            super().__init__(
                [sys.executable, *run.arguments()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **variables},
                process_group=0,  # Ctrl-C reaches it only through the scheduler.
                preexec_fn=end_with_parent,
            )


class LocalBackend:
    def __init__(self, jobs: int, gpus: Sequence[str]) -> None:
        self.jobs, self._gpus = jobs, gpus
        self._running: list[Training] = []

    def start(self, run: Run) -> Training:
        """The run gets the GPU that has the fewest runs."""
        self._running = [each for each in self._running if each.poll() is None]
        gpu = min(self._gpus, key=[each.gpu for each in self._running].count, default=None)
        self._running.append(Training(run, threads_for(self.jobs), gpu))
        return self._running[-1]


def threads_for(jobs: int) -> int:
    return max(1, usable_cores() // jobs)


def end_with_parent() -> None:
    """On Linux, this process gets SIGTERM when its parent dies, however that happens."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))
