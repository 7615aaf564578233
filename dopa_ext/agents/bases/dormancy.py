"""Runs a recycler, and the measurement of dormant neurons, beside an agent's updates."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dopa_ext.agents.bases.base import Agent
from dopa_ext.agents.bases.functions import Function
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.context import EXPLORING
from dopa_ext.compute.dispatch import eagerly
from dopa_ext.compute.interception import recording
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.seeding import derive_seed, random_stream
from dopa_ext.core.specs import Arrays, zeros
from dopa_ext.core.state import State
from dopa_ext.networks.affine import affine_layers
from dopa_ext.networks.layers import parts_of
from dopa_ext.networks.network import Observation
from dopa_ext.networks.wiring import Graph
from dopa_ext.optim.recycling import DormancyMonitor, Recycler, Scores, deviations, dormancy_scores

Forward = Callable[[Observation, tf.Tensor], Any]  # Calls `networks` on observations and actions.
Sample = Callable[[np.random.Generator, int], tuple[Arrays, np.ndarray]]  # That many of each.


class Dormancy:
    """It has random streams of its own, so measuring cannot change training."""

    def __init__(
        self,
        agent: Agent,
        chosen: Any,
        networks: Sequence[keras.Layer],
        forward: Forward,
        sample: Sample,
    ) -> None:
        if not isinstance(chosen, Recycler | DormancyMonitor):
            raise ConfigError(
                f"{type(chosen).__name__} is no recycler. Bind recycler = @NeuronRecycler, "
                "@NeuronRecyclerScheduled, @LayerReset, @DormancyMonitor or None."
            )
        self._agent, self._forward, self._sample = agent, forward, sample
        norms = parts_of(networks, keras.layers.BatchNormalization)
        self._layers = [*affine_layers(networks), *norms]
        self._recycler = chosen if isinstance(chosen, Recycler) else None
        self._monitor = chosen if isinstance(chosen, DormancyMonitor) else DormancyMonitor()
        self._find_wiring()
        if not self.wiring.links:
            raise ConfigError(
                "This network has no hidden layer to recycle. Give it a Dense or a Conv2D."
            )
        if self._recycler is not None:
            self._recycler.check(self.wiring)
        self._seed = derive_seed(agent.setup.seed, "dormancy")
        self._score, self._deviations = map(self._compile, (dormancy_scores, deviations))
        self._has_measured = False  # In this iteration.
        agent.parts["plasticity"] = self

    def after_update(self) -> None:
        """Measures at the monitor's period, and before every recycling."""
        updates = self._agent.updates
        recycler = self._recycler if self._recycler and self._recycler.due(updates) else None
        if recycler or updates % self._monitor.period == 0:
            scores = self.scores()
            self._agent.report(self._monitor.fractions(scores))
            self._has_measured = True
            if recycler:
                seed = derive_seed(self._seed, "weights", updates)
                scores = self._measure(self._deviations) if recycler.wants_deviations() else scores
                count = recycler.recycle(self.wiring, scores, self._agent.learners, seed)
                self._agent.report({"recycled_units": count})

    def diagnose(self, can_sample: bool) -> dict[str, Any]:
        """Measures now, if the iteration that ends has no measurement."""
        has_measured, self._has_measured = self._has_measured, False
        if has_measured:
            return {}
        return self._monitor.fractions(self.scores()) if can_sample else {"dormant_fraction": None}

    def get_state(self) -> State:
        return {"has_measured": self._has_measured}

    def set_state(self, state: State) -> None:
        self._has_measured = state["has_measured"]

    def scores(self) -> Scores:
        return self._measure(self._score)

    def _measure(self, function: Function) -> Scores:
        updates = self._agent.updates
        sample = self._sample(random_stream(self._seed, updates), self._monitor.batch_size)
        with eagerly(False):  # Only a graph shows where a layer's activation is.
            return function(*sample, counter=updates)

    def _find_wiring(self) -> None:
        def find(inputs: Observation, actions: tf.Tensor) -> None:
            self.wiring = self._graph(inputs, actions).wiring()

        agent = self._agent
        actions = zeros({"action": agent.actions.part}, 2)["action"]
        agent.compile(find, EXPLORING).trace(agent.example_inputs(2), actions)

    def _compile(self, statistic: Callable[[Any], dict[str, tf.Tensor]]) -> Function:
        def of_batch(inputs: Observation, actions: tf.Tensor) -> dict[str, tf.Tensor]:
            return statistic(self._graph(inputs, actions).activations())

        return self._agent.compile(of_batch, EXPLORING, "dormancy")

    def _graph(self, inputs: Observation, actions: tf.Tensor) -> Graph:
        with recording(self._layers) as calls:
            outputs = self._forward(inputs, actions)
        return Graph(calls, (inputs, actions), outputs)
