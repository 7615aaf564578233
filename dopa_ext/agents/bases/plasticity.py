"""Measures an agent's plasticity beside its updates, and runs its recycler."""

from typing import Any, NamedTuple

import numpy as np

from dopa_ext.compute import context
from dopa_ext.compute.backend import tf
from dopa_ext.compute.context import EXPLORING, LEARNING
from dopa_ext.compute.dispatch import eagerly
from dopa_ext.compute.interception import recording
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.seeding import derive_seed, random_stream
from dopa_ext.core.specs import zeros
from dopa_ext.core.state import State
from dopa_ext.networks.affine import affine_layers
from dopa_ext.networks.layers import parts_of
from dopa_ext.networks.network import Observation
from dopa_ext.networks.weights import named_weights
from dopa_ext.networks.wiring import NORMS, Graph
from dopa_ext.optim.measures import DormancyMonitor, Scores, dormancy_score, overlap, srank
from dopa_ext.optim.recycling import HiddenLayer, Recycler

_METRICS = {"dormant_fraction", "dormant_overlap", "feature_rank", "gradient_norm", "weight_norm"}


class _Pass(NamedTuple):
    """Holds the measurements of one forward pass. Each field is a dictionary by layer name."""

    dormancy: Scores
    scores: Scores  # These are the recycler's own scores.
    features: dict[str, Any]  # The outputs of each path's last hidden layer, [rows, features].


class Plasticity:
    """Measures an agent's networks, and runs its recycler when that is due.

    Measuring cannot change training: it has its own random streams, and restores every variable.
    """

    def __init__(self, agent: Any, chosen: Any) -> None:
        if not isinstance(chosen, Recycler | DormancyMonitor):
            raise ConfigError(
                f"{type(chosen).__name__} is no recycler. Bind None, @NeuronRecycler, "
                "@NeuronRecyclerScheduled, @LayerReset, @ShrinkAndPerturb or @DormancyMonitor."
            )
        self._agent, networks = agent, agent.recycled_networks()
        self._layers = [*affine_layers(networks), *parts_of(networks, NORMS)]
        self._weights = [w.value for w in named_weights(*networks).values() if w.trainable]
        self._recycler = chosen if isinstance(chosen, Recycler) else None
        self.monitor = chosen if isinstance(chosen, DormancyMonitor) else DormancyMonitor()
        self._find_wiring()
        if not self.wiring.links:
            raise ConfigError(
                "This network has no hidden layer to recycle. Give it a Dense or a Conv2D."
            )
        if self._recycler is not None:
            self._recycler.prepare(self.wiring)
        self._seed = derive_seed(agent.setup.seed, "dormancy")
        self._forward = agent.compile(self._one_pass, EXPLORING, "dormancy")
        self._backward = agent.compile(self._gradient_norm, LEARNING, "gradient")
        # This marks the units of all layers that were dormant at the last measurement.
        self._dormant: np.ndarray | None = None
        self._reported: set[str] = set()  # The metrics that this iteration has.
        self._recycled_at: int | None = None

    def recycles_after(self, updates: int) -> bool:
        return self._recycler is not None and self._recycler.due(updates)

    def after_update(self, count: int = 1) -> None:
        """Measures at the monitor's period and before every recycling, and recycles when due.

        `count` is the number of updates since the last call.
        """
        agent, updates = self._agent, self._agent.updates
        recycler = self._recycler if self.recycles_after(updates) else None
        if recycler or updates % self.monitor.period < count:
            metrics, scores = self.measure()
            agent.report(metrics)
            self._reported |= metrics.keys()
            if recycler:
                seed = derive_seed(self._seed, "weights", updates)
                units = recycler.recycle(self.wiring, scores, agent.learners, seed)
                agent.report({} if units is None else {"recycled_units": units})
                self._recycled_at = updates

    def diagnose(self) -> dict[str, Any]:
        """Measures now if the iteration has no measurement, but never just after a recycling."""
        reported, self._reported = self._reported, set()
        missing = dict.fromkeys(sorted(_METRICS - reported))
        if reported or self._recycled_at == self._agent.updates or not self._agent.can_probe():
            return missing
        return missing | self.measure()[0]

    def measure(self) -> tuple[dict[str, float], Scores]:
        """Gives the metrics, and the recycler's scores."""
        agent, updates = self._agent, self._agent.updates
        sample = agent.probe_sample(random_stream(self._seed, updates), self.monitor.batch_size)
        with eagerly(False):  # Only a graph shows where a layer's activation is.
            found = self._forward(*sample, counter=updates)
        metrics = self._dormancy(found.dormancy)
        ranks = {f"feature_rank/{name}": srank(found.features[name]) for name in self.wiring.last}
        metrics["feature_rank"] = next(iter(ranks.values()))
        metrics |= ranks if len(ranks) > 1 else {}
        squares = (np.square(weight.numpy()).sum(dtype=np.float64) for weight in self._weights)
        metrics["weight_norm"] = float(np.sqrt(sum(squares)))
        if not tf.config.functions_run_eagerly():  # A loss that is being debugged may not trace.
            batch = agent.probe_batch(random_stream(self._seed, updates))
            metrics |= self._backward.without_effects(batch, counter=updates)
        return metrics, found.scores

    def get_state(self) -> State:
        return {
            "dormant": self._dormant,
            "reported": sorted(self._reported),
            "recycled_at": self._recycled_at,
        }

    def set_state(self, state: State) -> None:
        self._dormant, self._recycled_at = state["dormant"], state["recycled_at"]
        self._reported = set(state["reported"])

    def _dormancy(self, scores: Scores) -> dict[str, float]:
        layers = {name: scores[name] <= self.monitor.threshold for name in sorted(scores)}
        before, self._dormant = self._dormant, np.concatenate(list(layers.values()))
        metrics = {"dormant_fraction": float(self._dormant.mean())}
        metrics |= {f"dormant_fraction/{name}": float(x.mean()) for name, x in layers.items()}
        if before is not None:
            metrics["dormant_overlap"] = overlap(before, self._dormant)
        return metrics

    def _find_wiring(self) -> None:
        def find(inputs: Observation, actions: tf.Tensor) -> None:
            self.wiring = self._graph(inputs, actions).wiring(self._agent.recycled_networks())

        agent = self._agent
        actions = zeros({"action": agent.actions.part}, 2)["action"]
        agent.compile(find, EXPLORING).trace(agent.example_inputs(2), actions)

    def _one_pass(self, inputs: Observation, actions: tf.Tensor) -> _Pass:
        found, outputs = _Pass({}, {}, {}), self._graph(inputs, actions).activations()
        for link in self.wiring.links:
            calls = [tf.cast(each, tf.float32) for each in outputs[link.name]]
            rows = tf.concat([tf.reshape(each, [-1, each.shape[-1]]) for each in calls], axis=0)
            found.dormancy[link.name] = dormancy_score(rows)
            if self._recycler is not None:
                found.scores[link.name] = self._recycler.score(HiddenLayer(link, rows))
            if link.name in self.wiring.last:
                found.features[link.name] = tf.reshape(calls[-1], [calls[-1].shape[0], -1])
        return found

    def _gradient_norm(self, batch: Any) -> dict[str, tf.Tensor]:
        with context.gathering_gradients() as found:
            self._agent.probe_update(batch)
        own = [found[id(weight)] for weight in self._weights if id(weight) in found]
        return {"gradient_norm": tf.linalg.global_norm(own)} if own else {}

    def _graph(self, inputs: Observation, actions: tf.Tensor) -> Graph:
        with recording(self._layers) as calls:
            outputs = self._agent.probe(inputs, actions)
        return Graph(calls, (inputs, actions), outputs)
