import sys
import types

import pytest

import dopa_ext
from dopa_ext.experiment.settings import RunSettings
from dopa_ext.experiment.worker_plan import worker_count


@pytest.mark.parametrize(
    ("file", "binding", "main", "threads", "count"),
    [
        ("acktr/atari", "num_envs = 32", "dopa_ext.train", 2, 1),
        ("acktr/atari", "num_envs = 32", "dopa_ext.train", 64, 7),
        ("acktr/atari", "num_envs = 32", "dopa_ext.train", 1, 0),
        ("acktr/atari", "num_envs = 2", "dopa_ext.train", 64, 0),
        ("acktr/atari", "num_envs = 32", "my_script", 2, 0),
        ("acktr/atari", "num_workers = 3", "my_script", 2, 3),
        ("acktr/atari", "wrappers = [@gymnasium.wrappers.ClipReward]", "dopa_ext.train", 2, 0),
        ("acktr/cartpole", "num_envs = 32", "dopa_ext.train", 2, 0),
    ],
)
def test_the_commands_use_spare_cores_for_atari(file, binding, main, threads, count, monkeypatch):
    dopa_ext.load_gin_configs(f"configs/{file}.gin", ["import gymnasium", f"Runner.{binding}"])
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", types.SimpleNamespace(name=main))
    assert worker_count(RunSettings(), threads) == count
