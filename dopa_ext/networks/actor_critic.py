"""A stochastic policy and its state values, on one trunk or on two."""

import math
from typing import NamedTuple

from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.specs import ENDED, MEMORY, ActionSpec
from dopa_ext.losses.td import only_legal
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.layers import Bias, Composite
from dopa_ext.networks.network import Network, Observation
from dopa_ext.networks.normalizer import Normalizer
from dopa_ext.networks.recurrent import Recurrent, RecurrentCore
from dopa_ext.networks.torso import Torso


class Outputs(NamedTuple):
    policy: tf.Tensor  # The distribution's parameters, [batch, n].
    value: tf.Tensor  # The state's value, [batch].
    memory: dict[str, tf.Tensor]  # The next MEMORY, if there is any.


class Trunk(Composite):
    """Runs a torso and, given a `core`, the recurrent layers after it."""

    def __init__(self, builder: Builder, core: RecurrentCore | None, prefix: str) -> None:
        super().__init__()
        self.torso = Torso(builder, prefix)
        self.recurrent = None if core is None else Recurrent(builder, core, prefix)

    def call(
        self, inputs: Observation, memory: tf.Tensor | None, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        features = self.torso(inputs, training=training)
        if self.recurrent is None:
            return features, None
        return self.recurrent(features, memory, inputs.get(ENDED))


class ActorCritic(Network):
    """Gives a policy and state values. With `value_builder`, the values have their own trunk."""

    def __init__(
        self,
        builder: Builder,
        value_builder: Builder | None,
        actions: ActionSpec,
        core: RecurrentCore | None,
        normalizers: dict[str, Normalizer],
        *,
        policy_gain: float,
        initial_std: float,
    ) -> None:
        super().__init__()
        self.normalizers = normalizers
        self.trunks = [Trunk(builder, core, "")]
        if value_builder is not None:
            self.trunks.append(Trunk(value_builder, core, "value_"))
        width = sum(actions.sizes) or actions.dimensions
        self.policy = builder.output("policy", width, policy_gain)
        self.log_std = None if actions.discrete else Bias(width, math.log(initial_std), "log_std")
        self.value = builder.output("value", 1)

    def call(self, inputs: Observation, training: bool) -> Outputs:
        if "vector" in self.normalizers:
            inputs = {**inputs, "vector": self.normalizers["vector"](inputs["vector"])}
        count, recurrent = len(self.trunks), MEMORY in inputs
        before = tf.split(inputs[MEMORY], count, axis=1) if recurrent else [None] * count
        pairs = zip(self.trunks, before, strict=True)
        results = [trunk(inputs, memory=memory, training=training) for trunk, memory in pairs]
        features, after = zip(*results, strict=True)
        policy = only_legal(self.policy(features[0]), inputs)
        if self.log_std is not None:
            policy = tf.concat([policy, self.log_std(tf.stop_gradient(policy))], axis=1)
        memory = {MEMORY: tf.concat(after, axis=1)} if recurrent else {}
        return Outputs(policy, self.value(features[-1])[:, 0], memory)

    def value_layers(self) -> list[keras.Layer]:
        """Gives the layers that only the values depend on. The trunks must be separate."""
        return [self.trunks[1], self.value]

    def policy_layers(self) -> list[keras.Layer]:
        return [self.trunks[0], self.policy, *([] if self.log_std is None else [self.log_std])]
