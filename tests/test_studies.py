"""The studies of benchmarks/learning.py take hours, so a wrong binding must show here."""

import pytest

from benchmarks.learning import SIX, STUDIES
from tests.support import build

pytestmark = pytest.mark.slow
LONG = ("young_tian/", "games/", "breakout/", "damping/", "kfac/", "dormancy")


def built(name):
    study = STUDIES[name]
    return build(*study.bindings, files=[f"configs/{file}.gin" for file in study.files.split()])


@pytest.mark.parametrize("name", [name for name in STUDIES if name.startswith(LONG)])
def test_a_study_builds_with_every_binding_in_force(name, caplog):
    assert built(name).dry_run()["agent"] == STUDIES[name].files.split("/")[0]
    # The arm without ReDo uses ReDo's file, whose recycler is then idle.
    assert [text for text in caplog.messages if "reset_mode = None" not in text] == []


@pytest.mark.parametrize("name", sorted(SIX.keys() - {"acktr"}))
def test_the_value_agents_share_one_network_and_horizon(name):
    agent = built(f"games/breakout_{name}").agent
    weights = agent.weights.get_state()
    hidden = [weights[f"{layer}/kernel"].shape for layer in ("conv_0", "dense_0")]
    last = weights["head/kernel" if name in ("iqn", "fqf") else "dense_1/kernel"].shape
    assert [*hidden, last] == [(3, 3, 4, 16), (1024, 128), (128, 128)]
    assert (agent.update_horizon, agent.update_period, agent.gamma) == (3, 16, 0.99)
