"""Runs as processes of this machine, which share its cores and GPUs."""

from collections.abc import Sequence

from dopa_ext.core.machine import usable_cores
from dopa_ext.sweeps.plan import Run
from dopa_ext.sweeps.process import Training


def threads_for(jobs: int) -> int:
    return max(1, usable_cores() // jobs)


class LocalBackend:
    def __init__(self, jobs: int, gpus: Sequence[str]) -> None:
        self.jobs = jobs
        self._users: dict[str, list[Training]] = {gpu: [] for gpu in gpus}

    def start(self, run: Run) -> Training:
        for users in self._users.values():
            users[:] = [training for training in users if training.poll() is None]
        gpu = min(self._users, key=lambda gpu: len(self._users[gpu]), default=None)
        training = Training(run, threads_for(self.jobs), gpu)
        if gpu is not None:
            self._users[gpu].append(training)
        return training
