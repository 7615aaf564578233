import multiprocessing
import re

import pytest

from dopa_ext import RunError
from dopa_ext.configuration.declarations import declarations
from tests.envs.vector_tasks import FromGlobals
from tests.support import assert_same_run, build, refusal, tiny, train, train_until_stopped

pytestmark = pytest.mark.usefixtures("without_xla")
SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("bindings", "arguments"),
    [
        (["Runner.create_environment_fn = @long/Matching", "long/Matching.length = 7"], {}),
        pytest.param(["create_gym_environment.environment_name = 'Acrobot-v1'"], {}, marks=SLOW),
        ([], {"create_environment_fn": lambda: FromGlobals(length=5)}),
    ],
)
def test_workers_change_no_result_and_may_change_on_resume(bindings, arguments, tmp_path):
    bindings = [
        *tiny(task=None),
        *bindings,
        "Runner.num_envs = 5",
        "ReplayAgent.update_period = 40",
    ]
    train(tmp_path / "alone", *bindings, **arguments)
    train_until_stopped(tmp_path / "w", *bindings, "Runner.num_workers = 2", calls=17, **arguments)
    train(tmp_path / "w", *bindings, "Runner.num_workers = 1", **arguments)
    assert_same_run(tmp_path / "alone", tmp_path / "w")
    assert multiprocessing.active_children() == []


@pytest.mark.parametrize(
    "factory",
    [
        pytest.param(name, marks=SLOW if "minatar" in name else ())  # It imports seaborn.
        for name in declarations()
        if re.fullmatch(r"create_\w+_environment", name)
    ],
)
def test_a_worker_can_make_every_shipped_environment(factory):
    bindings = [f"Runner.create_environment_fn = @{factory}", "Runner.evaluation_steps = 0"]
    bindings += ["Runner.num_envs = 2", "Runner.num_workers = 1", "ReplayBuffer.max_capacity = 99"]
    assert build(*bindings).dry_run()["bindings"]["Runner.num_workers"] == 1


@pytest.mark.parametrize(
    ("how", "words"), [("exit", "died, with status 7"), ("raise", "own words")]
)
def test_a_failing_worker_is_an_error(how, words, tmp_path):
    workers = ["Runner.num_envs = 2", "Runner.num_workers = 1", f"FailsInWorkers.how = '{how}'"]
    with pytest.raises(RunError, match=words):
        train(tmp_path, *tiny(task="FailsInWorkers"), *workers)


def test_more_workers_than_environments_are_refused():
    assert "needs Runner.num_envs of 3" in refusal(*tiny(), "Runner.num_workers = 2")
