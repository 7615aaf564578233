"""A stochastic policy and its state values, on one trunk or on two."""

from typing import NamedTuple

from dopa_ext.compute.backend import tf
from dopa_ext.core.specs import MEMORY, ActionSpec
from dopa_ext.losses.td import only_legal
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.layers import Composite, Constant
from dopa_ext.networks.normalizer import Normalizer
from dopa_ext.networks.recurrent import Recurrent, RecurrentCore
from dopa_ext.networks.torso import Observation, Torso

_POLICY_GAIN = 0.01  # So that the first policy is the same in every state.


class Outputs(NamedTuple):
    policy: tf.Tensor  # The distribution's parameters, [batch, n].
    value: tf.Tensor  # [batch]
    memory: dict[str, tf.Tensor]  # The next MEMORY, if there is any.


class Trunk(Composite):
    def __init__(self, builder: Builder, core: RecurrentCore | None, prefix: str) -> None:
        super().__init__()
        self.torso = Torso(builder, prefix)
        self.recurrent = None if core is None else Recurrent(builder, core, prefix)

    def call(
        self, inputs: Observation, memory: tf.Tensor | None = None, ended: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        features = self.torso(inputs)
        if self.recurrent is None:
            return features, None
        return self.recurrent(features, memory, ended)


class ActorCritic(Composite):
    """With `value_builder`, the values get a trunk of their own."""

    def __init__(
        self,
        builder: Builder,
        value_builder: Builder | None,
        actions: ActionSpec,
        core: RecurrentCore | None,
        normalizers: dict[str, Normalizer],
    ) -> None:
        super().__init__()
        self.normalizers = normalizers
        self.trunks = [Trunk(builder, core, "")]
        if value_builder is not None:
            self.trunks.append(Trunk(value_builder, core, "value_"))
        self.policy = builder.output(
            "policy", sum(actions.sizes) or actions.dimensions, _POLICY_GAIN
        )
        self.log_std = None if actions.discrete else Constant(actions.dimensions, "log_std")
        self.value = builder.output("value", 1)

    def call(self, inputs: Observation, ended: tf.Tensor | None = None) -> Outputs:
        if "vector" in self.normalizers:
            inputs = {**inputs, "vector": self.normalizers["vector"](inputs["vector"])}
        count, recurrent = len(self.trunks), MEMORY in inputs
        before = tf.split(inputs[MEMORY], count, axis=1) if recurrent else [None] * count
        features, after = zip(
            *(t(inputs, memory=m, ended=ended) for t, m in zip(self.trunks, before, strict=True)),
            strict=True,
        )
        policy = only_legal(self.policy(features[0]), inputs)
        if self.log_std is not None:
            policy = tf.concat([policy, self.log_std(tf.stop_gradient(policy))], axis=1)
        memory = {MEMORY: tf.concat(after, axis=1)} if recurrent else {}
        return Outputs(policy, self.value(features[-1])[:, 0], memory)

    def value_layers(self) -> "Group":
        """Where the trunks are separate: all that the values depend on, and the policy does not."""
        return Group([self.trunks[1], self.value])

    def policy_layers(self) -> "Group":
        return Group([self.trunks[0], self.policy, self.log_std])


class Group(Composite):
    """Some of a network's layers, for a learner of their own."""

    def __init__(self, members: list[Composite | None]) -> None:
        super().__init__()
        self.members = members
