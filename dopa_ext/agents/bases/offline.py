"""The base of the agents that are made for a fixed data set."""

import dataclasses
from typing import Annotated

import gin

from dopa_ext.agents.bases.protocol import ENVIRONMENT
from dopa_ext.agents.bases.replay_agent import ReplayAgent
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Idle
from dopa_ext.core.specs import Arrays
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.layers import Standardizer, parts_of

_WITH_VECTORS = Idle(ENVIRONMENT, lambda agent: "vector" not in agent.inputs)


@gin.configurable
class OfflineAgent(ReplayAgent):
    """This base learns from the data set that `Runner.dataset` names, and needs one.

    A subclass lists `OfflineAgent` first, before the base that has the networks.
    """

    # Subtracts each feature's mean in the data, and divides by its standard deviation plus 0.001,
    # for every network.
    standardize_observations: Annotated[bool, _WITH_VECTORS] = True

    def builder(self) -> Builder:
        wanted = self.standardize_observations and "vector" in self.inputs
        return dataclasses.replace(super().builder(), standardize=wanted)

    def build_training(self, example: Arrays) -> None:
        if self.setup.dataset_steps is None:
            raise ConfigError(
                f"{type(self).__name__} learns from recorded data. Bind Runner.dataset to a Minari "
                "data set, such as one from python -m dopa_ext.record."
            )
        if self.builder().standardize and not parts_of(self.model, Standardizer):
            raise ConfigError(
                "standardize_observations works in a torso, and the network of your create_network "
                "has none. Bind it to False."
            )
        super().build_training(example)

    def after_loading(self) -> None:
        # Layers from Runner.init_from keep the statistics that their networks were trained with.
        for layer in parts_of(vars(self), Standardizer):
            if not layer.fitted:
                layer.fit(self.replay.storage.vectors())
