"""State that outlives a reset: a user's own, the normalisers', and the global generators'."""

import collections
import itertools
import signal
import threading

import gin
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, StickyAction

import dopa_ext
from dopa_ext.core.packing import pack
from dopa_ext.envs.environments import Environments
from dopa_ext.envs.factories import create_minatar_environment
from dopa_ext.envs.persistent import PersistentState
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.policies.evaluation import evaluate
from dopa_ext.runs import state_files
from tests.envs.vector_tasks import FromGlobals, FromItsSpace
from tests.support import (
    assert_same_run,
    metrics,
    run_python_blocks,
    tiny,
    train,
    train_until_stopped,
)
from tests.tasks import Curriculum, SavedCurriculum, Task

pytestmark = pytest.mark.usefixtures("without_xla")
TWO = ["Runner.training_steps = 60", "Runner.num_iterations = 2", "Runner.evaluation_steps = 6"]


@pytest.fixture(autouse=True)
def frequent_seeds(monkeypatch):
    monkeypatch.setattr("dopa_ext.envs.tracks._STEPS_BETWEEN_SEEDS", 20)


@pytest.mark.parametrize("calls", [10, 63, 100])  # The second is in an evaluation.
@pytest.mark.parametrize("task", ["SavedCurriculum", "Curriculum"])
def test_a_curriculum_resumes_exactly_with_a_state_or_a_plain_counter(
    task, calls, tmp_path, caplog
):
    bindings = [*tiny(task=task), *TWO, "ReplayAgent.min_replay_history = 120"]
    train_until_stopped(tmp_path, *bindings, calls=calls)
    train(tmp_path, *bindings)
    # Episodes 1 to 20 have the mean 10.5, and 21 to 40 have 30.5.
    assert [row["train_return"] for row in metrics(tmp_path)] == [3 * 10.5, 3 * 30.5]
    # Each evaluation begins with a reset, so they play the episodes 2, 3 and 5, 6.
    assert [row["eval_return"] for row in metrics(tmp_path)] == [3 * 2.5, 3 * 5.5]
    assert "did not repeat" not in caplog.text


def test_a_number_that_never_changed_stays_that_of_the_new_process():
    ports = iter([8000, 9000])

    class Served(Curriculum):
        def __init__(self):
            self.port = next(ports)

    first, second = (Environments(EnvironmentRecipe(Served), 1, 0) for _ in range(2))
    for _ in range(50):
        first.step(np.zeros(1, int), {})
    assert not second.restore(first.get_state()).any()
    assert (second.env.episodes, second.env.port) == (17, 9000)


def test_a_state_comes_back_with_its_types():
    state = {1: (2.5, "a"), "b": {3}, "c": collections.deque([None], 4), "d": np.int8(1), "e": b"x"}
    state |= {"f": collections.Counter("aab"), "g": collections.OrderedDict(z=1)}
    state |= {"h": collections.defaultdict(int, a=1), "i": signal.SIGINT}
    source, target = SavedCurriculum(), SavedCurriculum()
    source.episodes = state
    saved = state_files.decode(state_files.encode(PersistentState(source).get_state()))
    PersistentState(target).set_state(saved)
    assert repr(target.episodes) == repr(state)


def test_a_state_that_cannot_be_saved_is_refused():
    env = SavedCurriculum()
    env.episodes = threading.Lock()
    with pytest.raises(dopa_ext.RunError, match=r"SavedCurriculum.get_state\(\) holds a lock"):
        PersistentState(env).get_state()


def test_a_policys_statistics_are_never_unpickled():
    statistics = {"NormalizeObservation": pack({"mean": np.finfo}, "Own")}
    with pytest.raises(dopa_ext.RunError, match="holds a pickle"):
        PersistentState(NormalizeObservation(Task())).freeze(statistics)


def test_the_manuals_environment_with_a_state_resumes():
    names = run_python_blocks("own-environment.md")
    first, second = (Environments(EnvironmentRecipe(names["CountingCorridor"]), 1, 0) for _ in "ab")
    for _ in range(99):
        first.step(np.ones(1, int), {})
    assert not second.restore(first.get_state()).any()
    assert second.env.starts == first.env.starts
    assert len(first.env.starts) > 20


def test_a_placeholder_offers_no_state():
    class Abstract(SavedCurriculum):
        def get_state(self):
            raise NotImplementedError

    assert PersistentState(Abstract()).get_state() == {}


def sticky_minatar():
    return StickyAction(create_minatar_environment(), 0.5)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("create", [FromItsSpace, FromGlobals, sticky_minatar])
def test_generators_that_a_reset_does_not_seed_repeat_and_resume(create, size):
    lengths = itertools.cycle([7, 11])
    recipe = EnvironmentRecipe(
        create if create is sticky_minatar else lambda: create(next(lengths))
    )
    actions = np.random.default_rng(0).integers(2, size=(150, size))

    def started(steps):
        nonlocal lengths
        lengths = itertools.cycle([7, 11])
        env = Environments(recipe, size, 0)
        return env, [env.step(action, {}) for action in actions[:steps]]

    _, whole = started(150)
    stopped, before = started(70)
    state = stopped.get_state()
    resumed, _ = started(0)
    assert not resumed.restore(state).any()
    np.testing.assert_equal(before + [resumed.step(action, {}) for action in actions[70:]], whole)


def test_what_an_environment_draws_from_np_random_does_not_depend_on_its_neighbours():
    def shown(size):
        env = Environments(EnvironmentRecipe(FromGlobals), size, 0)
        return [env.step(np.zeros(size, int), {})[0].observation["vector"][0] for _ in range(40)]

    np.testing.assert_equal(shown(1), shown(3))


def test_the_global_generators_repeat_and_the_callers_are_left_alone(tmp_path, caplog):
    bindings = [*tiny(task="Dice"), *TWO]
    np.random.seed(5)
    train(tmp_path / "whole", *bindings)
    assert np.random.random() == np.random.RandomState(5).random()
    train_until_stopped(tmp_path / "pieces", *bindings, calls=90)
    train(tmp_path / "pieces", *bindings)
    assert_same_run(tmp_path / "whole", tmp_path / "pieces")
    train(tmp_path / "other", *bindings, "Runner.seed = 1")
    assert (
        metrics(tmp_path / "other")[0]["train_return"]
        != metrics(tmp_path / "whole")[0]["train_return"]
    )
    assert "did not repeat" not in caplog.text


SHOWN = []


@gin.configurable
def normalized(env):
    class Spy(NormalizeObservation):
        def observation(self, observation):
            value = super().observation(observation)
            SHOWN.append((self.update_running_mean, float(observation[0]), float(value[0])))
            return value

    return NormalizeReward(Spy(env))


def test_gymnasiums_normalisers_are_saved_and_frozen_and_the_games_return_is_reported(
    tmp_path, caplog
):
    bindings = [*tiny(task="Counter"), *TWO, "Runner.wrappers = [@normalized]"]
    train(tmp_path / "whole", *bindings)
    train_until_stopped(tmp_path / "pieces", *bindings, calls=100)
    train(tmp_path / "pieces", *bindings)
    assert_same_run(tmp_path / "whole", tmp_path / "pieces")
    assert [(r["train_return"], r["eval_return"]) for r in metrics(tmp_path / "whole")] == [
        (3, 3)
    ] * 2
    # Training saw 0, 1, 2 and 3 equally often: their mean is 1.5, and their variance 1.25.
    for play in (lambda: None, lambda: evaluate(tmp_path / "whole", "latest", 1, 0)):
        play()
        updating, raw, value = np.transpose(SHOWN[-4:])
        assert not updating.any()
        assert value == pytest.approx((raw - 1.5) / 1.25**0.5, abs=0.02)
    assert dopa_ext.load_policy(tmp_path / "whole").weights["Spy/mean"] == pytest.approx(1.5, 0.01)
