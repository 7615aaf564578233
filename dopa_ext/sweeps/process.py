"""One run's `train` process."""

import ctypes
import os
import signal
import subprocess
import sys

from dopa_ext.runs.locks import is_locked
from dopa_ext.runs.state_files import writing_to
from dopa_ext.sweeps.plan import STARTING, Run

_PR_SET_PDEATHSIG = 1
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class Training:
    """It starts once no other process trains in the folder, such as one still saving."""

    def __init__(self, run: Run, threads: int, gpu: str | None = None) -> None:
        self._run = run
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = False
        self._variables = dict.fromkeys(_THREAD_VARIABLES, str(threads))
        if gpu is not None:
            self._variables["CUDA_VISIBLE_DEVICES"] = gpu

    def poll(self) -> int | None:
        """The exit status, once there is one."""
        if self._process is not None:
            return self._process.poll()
        if self._stopped:
            return 128 + signal.SIGTERM
        if not is_locked(self._run.folder):
            with writing_to(self._run.folder):
                self._run.folder.mkdir(parents=True, exist_ok=True)
                with self._run.log.open("a") as log:
                    print(STARTING, file=log)
            with self._run.log.open("a") as log:
                self._process = subprocess.Popen(
                    [sys.executable, *self._run.arguments()],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env={**os.environ, **self._variables},
                    process_group=0,  # Ctrl-C reaches it only through `stop`.
                    preexec_fn=end_with_parent,
                )
        return None

    def stop(self) -> None:
        """Asks it to save and end."""
        self._stopped = True
        if self._process is not None:
            self._process.terminate()


def end_with_parent() -> None:
    """On Linux, this process gets SIGTERM when its parent dies, however that happens."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))
