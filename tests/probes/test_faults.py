"""Each wrong agent fails the probe that names its fault, and sound variants pass."""

import math

import pytest

import dopa_ext
from dopa_ext import losses
from dopa_ext.compute.backend import tf
from dopa_ext.probes.catalogue import PROBES
from tests.probes import faults

QUICK = (faults.NegatedReward, faults.InvertedRatio)


def check(cls, *probes, bindings=()):
    dopa_ext.register_agent("own")(cls)
    return dopa_ext.check_agent([], ["create_agent.agent_name = 'own'", *bindings], probes=probes)


@pytest.mark.parametrize(
    ("cls", "probe"),
    [
        pytest.param(cls, probe, id=cls.__name__, marks=() if cls in QUICK else pytest.mark.slow)
        for cls, probe in faults.FAULTS.items()
    ],
)
def test_a_fault_fails_its_probe(cls, probe):
    verdict = check(cls, probe)[probe]
    assert verdict["outcome"] == "failed"
    assert verdict["hint"] in [each.hint for each in PROBES[probe].expectations]  # It is no crash.


def test_every_probe_can_fail():
    assert set(faults.FAULTS.values()) == set(PROBES)


class SoftQ(dopa_ext.ValueAgent):
    def loss(self, batch):
        later = self.expectation(self.target(batch.next_observation))
        targets = batch.reward + batch.discount * tf.reduce_logsumexp(later, axis=1)
        return losses.td_loss(faults.taken_values(self, batch), targets)


class WarmMellowmax(SoftQ):
    def loss(self, batch):
        bonus = batch.discount * math.log(self.actions.count)
        return super().loss(batch._replace(reward=batch.reward - bonus))


class RiskAverse(dopa_ext.QuantileAgent):
    def expectation(self, outputs):
        return tf.reduce_mean(outputs[..., : self.num_atoms // 4], axis=-1)


@pytest.mark.slow
@pytest.mark.parametrize("cls", [SoftQ, WarmMellowmax, RiskAverse])
def test_a_sound_variant_with_values_of_its_own_passes(cls):
    verdicts = check(
        cls, "discount", "best_action", "noisy_reward", "random_next_state", "noisy_choice"
    )
    judged = [each["outcome"] for each in verdicts.values() if each["outcome"] != "skipped"]
    assert judged == ["passed"] * (5 if cls is RiskAverse else 4)
