from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from dopa_ext.sweeps import checking, local
from tests.support import train


@pytest.fixture
def without_processes(monkeypatch, without_xla):
    """Makes a sweep or a search of one job check and train in this process."""

    def training(run, gpu):
        run.begin_log()
        train(run.folder, *run.all_bindings(), files=run.gin_files)
        run.mark_finished()
        return mock.Mock(**{"poll.return_value": 0})

    monkeypatch.setattr(checking, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    monkeypatch.setattr(local, "Training", training)
