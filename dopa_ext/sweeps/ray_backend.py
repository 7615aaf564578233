"""Trains runs as tasks of a running Ray cluster, whose machines share the sweep's folder."""

import contextlib
import logging
import os
import re
import signal
import socket
import time
from typing import Any

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.locks import is_locked
from dopa_ext.sweeps.local import MACHINE_FAILED, Training, limit_threads
from dopa_ext.sweeps.run import Run

_RESTARTS = 20  # A run starts again this often, if its worker or its machine dies.
_SECONDS_TO_CONNECT = 10


class RayBackend:
    def __init__(self, address: str, jobs: int | None, gpus: float) -> None:
        _check_listening(address)
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise ConfigError(
                '--backend ray needs Ray. In the clone: pip install ".[ray]"'
            ) from None
        try:
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
        except ConnectionError as error:
            raise ConfigError(f"cannot join the Ray cluster at {address}: {error}") from None
        machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cores = [int(machine["CPU"]) for machine in machines if machine.get("CPU")] or [1]
        self.jobs = jobs or sum(cores)
        self._ray, self._threads = ray, max(1, min(sum(cores) // self.jobs, *cores))
        remote = ray.remote(num_cpus=self._threads, num_gpus=gpus, max_retries=_RESTARTS)
        self._task, self._has_gpus = remote(_train), gpus > 0

    def start(self, run: Run) -> "_Task":
        reference = self._task.remote(run, self._threads, self._has_gpus, os.getcwd())
        return _Task(self._ray, reference, run)


class _Task:
    def __init__(self, ray: Any, reference: Any, run: Run) -> None:
        self._ray, self._reference, self._run = ray, reference, run

    def poll(self, seconds: float) -> int | None:
        if not self._ray.wait([self._reference], timeout=seconds)[0]:
            return None
        try:
            return self._ray.get(self._reference)
        except self._ray.exceptions.TaskCancelledError:
            return 128 + signal.SIGTERM
        except self._ray.exceptions.RayError as error:
            self._run.begin_log()
            self._run.add_to_log(f"Ray could not run it: {error}")
            return MACHINE_FAILED

    def terminate(self) -> None:
        self._ray.cancel(self._reference)


def _train(run: Run, threads: int, has_gpus: bool, working_folder: str) -> int:
    """A worker runs this. If the worker dies, Ray calls it again, and `train` resumes."""
    if not run.folder.parent.is_dir():
        raise FileNotFoundError(f"{socket.gethostname()} does not share {run.folder.parent}.")
    with contextlib.suppress(OSError):  # Shipped gin files are found from anywhere.
        os.chdir(working_folder)
    while is_locked(run.folder):  # The process of a worker that died may still be saving.
        time.sleep(0.1)
    limit_threads(threads)
    # Ray names the cards that a task reserved, but hides none from one that reserved none.
    training = Training(run, None if has_gpus else "")
    while True:
        try:
            while (status := training.poll(0.1)) is None:
                pass
            return status
        except KeyboardInterrupt:  # Ray cancels a task in this way.
            training.terminate()


def _check_listening(address: str) -> None:
    """Ray itself would start a cluster for some words, and retry a wrong address for minutes."""
    match = re.fullmatch(r"(?:ray://)?\[?([^/\[\]]+?)\]?:(\d{1,5})", address)
    if match is None:
        raise ConfigError(f"--ray_address {address!r} is unclear. Give the cluster's host:port.")
    try:
        socket.create_connection((match[1], int(match[2])), _SECONDS_TO_CONNECT).close()
    except (OSError, OverflowError) as error:
        raise ConfigError(
            f"No Ray cluster answers at {address}: {error}. Start one, or correct --ray_address."
        ) from None
