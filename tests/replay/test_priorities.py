import copy
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dopa_ext.replay.samplers import Priorities
from dopa_ext.replay.sum_tree import SumTree
from tests.replay.script import GOES_ON, Script, endings

RNG = np.random.default_rng


def filled(count, capacity=5, **settings):
    script = Script(capacity=capacity)
    priorities = Priorities(script.replay, **settings)
    for _ in range(count):
        script.add(GOES_ON)
    priorities.draw(RNG(0), 1, step=0)
    return script, priorities


def frequencies(priorities, size):
    return np.bincount(priorities.draw(RNG(0), 7000, step=0)[0], minlength=size) / 7000


def test_a_lone_item_is_drawn():
    assert frequencies(filled(1)[1], 5).tolist() == [1, 0, 0, 0, 0]


def test_frequencies_follow_the_priorities():
    _, priorities = filled(3, exponent=1)
    priorities.update(np.arange(3), np.array([1.0, 1, 2]))
    assert frequencies(priorities, 5) == pytest.approx([0.25, 0.25, 0.5, 0, 0], abs=1e-3)


def test_dopamines_priorities_and_weights():
    _, priorities = filled(3)
    priorities.update(np.arange(3), np.array([1.0, 4, 16]))
    positions, weights = priorities.draw(RNG(0), 7, step=0)
    assert positions.tolist() == [0, 1, 1, 2, 2, 2, 2]  # One from each seventh.
    assert weights[[0, 1, 3]] == pytest.approx([1, 0.7071, 0.5], abs=1e-4)


def test_new_items_get_the_largest_priority_ever_seen():
    script, priorities = filled(1, exponent=1)
    priorities.update(np.array([0]), np.array([9.0]))
    priorities.update(np.array([0]), np.array([1.0]))
    script.add(GOES_ON)
    assert frequencies(priorities, 2) == pytest.approx([0.1, 0.9], abs=1e-3)


@given(
    horizon=st.integers(1, 3),
    rows=st.lists(st.tuples(endings, endings, st.booleans()), min_size=3, max_size=30),
)
def test_exactly_the_complete_items_are_drawn_also_after_a_reload(horizon, rows):
    script = Script(envs=2, stack=2, horizon=horizon, capacity=9)
    priorities, rng = Priorities(script.replay), RNG(0)
    for *ends, learns in rows:
        script.add(*ends)
        if learns and len(script.replay):
            priorities.update(priorities.draw(rng, 2, step=0)[0], rng.uniform(0.5, 2, 2))
    state = priorities.get_state()
    unbroken = copy.copy(script)
    script.reload()
    restored = Priorities(script.replay)
    restored.set_state(state)
    with mock.patch.object(script.replay.storage, "add", wraps=script.replay.storage.add) as add:
        script.add(GOES_ON, GOES_ON)  # This overwrites the oldest before the next draw.
    unbroken.replay.storage.add(*add.call_args.args)
    drawn = priorities.draw(RNG(1), 200, step=0)
    assert set(drawn[0]) == {n for n in range(len(script.steps))[-9:] if script.expected(n)}
    np.testing.assert_equal(restored.draw(RNG(1), 200, step=0), drawn)


@pytest.mark.parametrize("size", [1, 32, 33, 1025])
def test_the_tree_agrees_with_a_running_sum(size):
    values = RNG(size).integers(0, 4, size) + np.eye(size)[0]
    tree = SumTree(size)
    tree.set(np.arange(size), values)
    targets = np.arange(0, values.sum(), 0.5)
    assert tree.total == values.sum()
    assert (
        tree.find(targets).tolist() == np.searchsorted(values.cumsum(), targets, "right").tolist()
    )
    assert tree.find(np.array([tree.total]))[0] == np.flatnonzero(values)[-1]
