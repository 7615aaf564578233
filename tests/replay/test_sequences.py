import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dopa_ext.core.specs import PartSpec
from dopa_ext.replay.sequences import lookback, windows
from tests.replay.script import Script, endings


@settings(max_examples=200)
@given(
    stack=st.integers(1, 2),
    horizon=st.integers(1, 3),
    burn_in=st.integers(0, 3),
    length=st.integers(1, 5),
    rows=st.lists(st.tuples(endings, endings), min_size=3, max_size=40),
)
def test_windows_equal_slices_of_a_plain_list(stack, horizon, burn_in, length, rows):
    layout = {
        "extras": {"memory": PartSpec((1,), "float32")},
        "lookback": lookback(burn_in, length),
    }
    script, rng = Script(2, stack, horizon, 14, **layout), np.random.default_rng(0)
    for ends in rows:
        script.add(*ends)
    positions = script.replay.draw_uniform(rng, 10)
    batch = windows(script.replay, positions, rng, burn_in, length)
    for i, position in enumerate(positions):
        first, frames = batch.action[0, i], batch.observation["frame"][:, i].tolist()
        trained = []
        for number in range(first, len(script.steps), 2)[:length]:
            trained += [number] if script.expected(number) else []
            if script.steps[number]["end"]:
                break
        assert position in trained
        assert batch.action[:, i][batch.real[:, i]].tolist() == trained
        for t, number in enumerate(trained):
            discount = batch.discount[t, i]
            after = frames[burn_in + t + batch.steps[t, i]] if discount else None
            found = (frames[burn_in + t], batch.reward[t, i], discount, after)
            assert found == script.expected(number)

        lead = min(burn_in, len(script.steps[first]["before"]) - 1)
        assert batch.before_start[:, i].tolist() == [True] * (burn_in - lead) + [False] * lead
        assert batch.memory[i] == first - 2 * lead  # The script stores the step's own number.
        earlier = [script.steps[first - 2 * back]["before"] for back in range(lead, 0, -1)]
        assert frames[burn_in - lead : burn_in] == list(map(script.stacked, earlier))
