"""Runs a recycler, and the measurement of dormant neurons, beside a replay agent's updates."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dopa_ext.compute.backend import tf
from dopa_ext.core.averages import Averages
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.seeding import derive_seed, random_stream
from dopa_ext.networks.layers import recording
from dopa_ext.optim.recycling import DormancyMonitor, Recycler, Scores, dormancy_scores

if TYPE_CHECKING:
    from dopa_ext.agents.bases.replay_agent import ReplayAgent


class Dormancy:
    """It has random streams of its own, so measuring cannot change training."""

    def __init__(self, agent: "ReplayAgent", chosen: Any) -> None:
        if not isinstance(chosen, Recycler | DormancyMonitor):
            raise ConfigError(
                f"{type(chosen).__name__} is no recycler. Bind recycler = @NeuronRecycler, "
                "@LayerReset, @DormancyMonitor or None."
            )
        self._agent, self._links = agent, agent.links()
        if not self._links:
            raise ConfigError("This network has no hidden layer to recycle. Give it one.")
        self._recycler = chosen if isinstance(chosen, Recycler) else None
        self._monitor = chosen if isinstance(chosen, DormancyMonitor) else DormancyMonitor()
        if self._recycler is not None:
            self._recycler.check(self._links)
        self._seed = derive_seed(agent.setup.seed, "dormancy")
        self._score = agent.compile_with_noise(self._score_batch, "dormancy")
        self._measured = agent.parts["dormancy"] = Averages()

    def after_update(self) -> None:
        updates = self._agent.updates
        recycler = self._recycler if self._recycler and self._recycler.due(updates) else None
        if recycler or updates % self._monitor.period == 0:
            scores = self._scores()
            if updates % self._monitor.period == 0:
                self._measured.add(self._monitor.fractions(scores))
            if recycler:
                seed = derive_seed(self._seed, "weights", updates)
                count = recycler.recycle(self._links, scores, self._agent.learners, seed)
                self._agent.report({"recycled_units": count})

    def diagnose(self) -> dict[str, Any]:
        """The iteration's measurements, each from before recycling; or one made now."""
        if measured := self._measured.drain():
            return measured
        if not len(self._agent.replay):
            return {"dormant_fraction": None}
        return self._monitor.fractions(self._scores())

    def _scores(self) -> Scores:
        agent = self._agent
        batch = agent.sample(random_stream(self._seed, agent.updates), self._monitor.batch_size)
        return self._score(batch, np.array(agent.updates))

    def _score_batch(self, batch: Any) -> dict[str, tf.Tensor]:
        with recording() as calls:
            self._agent.probe(batch)
        return dormancy_scores(calls, self._links)
