"""A slow copy of a network to bootstrap from, and the rules by which it follows."""

from collections.abc import Callable, Sequence
from typing import Literal

from dopa_ext.compute import weight_cache
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError


class TargetNetwork:
    """Keeps `network` behind `online`: every weight, batch norm's averages included."""

    def __init__(self, online: keras.Layer, network: keras.Layer) -> None:
        pairs = list(zip(network.weights, online.weights, strict=True))
        if shared := [slow.path for slow, fast in pairs if slow is fast and slow.trainable]:
            raise ConfigError(
                f"The online and target networks share the weights '{shared[0]}', so the target "
                "would move with every update. Make new layers each time that the network's "
                "function is called, or freeze the shared ones with trainable = False."
            )
        self.network = network
        self._pairs = [(slow.value, fast.value) for slow, fast in pairs if slow is not fast]
        self.copy()

    def copy(self) -> None:
        weight_cache.before_writing(slow for slow, _ in self._pairs)
        for slow, fast in self._pairs:
            # `assign` takes seven times as long, which shows with a short period.
            value = tf.raw_ops.ReadVariableOp(resource=fast.handle, dtype=fast.dtype)
            tf.raw_ops.AssignVariableOp(resource=slow.handle, value=value)

    def average(self, tau: float) -> None:
        """Polyak averaging: moves the share `tau` of the way to the online network."""
        for slow, fast in self._pairs:
            slow.assign_add(tau * (fast - slow)) if slow.dtype.is_floating else slow.assign(fast)


class TargetRule:
    """Says when target networks move. A replay agent calls it at three points of its step."""

    def inside_update(self, targets: Sequence[TargetNetwork]) -> None:
        """Runs inside each compiled update in which an actor learns."""

    def after_update(self, targets: Sequence[TargetNetwork], updates: int) -> None:
        """Runs after every update."""

    def after_step(self, targets: Sequence[TargetNetwork], steps: int) -> None:
        """Runs after every step once the warm-up is over, and after that step's updates."""


class PeriodicCopy(TargetRule):
    """Copies the online weights every `period` steps or updates (Mnih et al., 2015)."""

    def __init__(self, period: int, unit: Literal["steps", "updates"]) -> None:
        self._period, self._unit = period, unit

    def after_update(self, targets: Sequence[TargetNetwork], updates: int) -> None:
        self._copy_if_due(targets, updates, "updates")

    def after_step(self, targets: Sequence[TargetNetwork], steps: int) -> None:
        self._copy_if_due(targets, steps, "steps")

    def _copy_if_due(self, targets: Sequence[TargetNetwork], count: int, unit: str) -> None:
        if count % self._period == 0 and unit == self._unit:
            for target in targets:
                target.copy()


class Polyak(TargetRule):
    """Moves the targets a share tau of the way after each actor's step (Lillicrap et al., 2016)."""

    def __init__(self, tau: Callable[[], float]) -> None:
        self._tau = tau  # This is a function, since tau may follow a schedule.

    def inside_update(self, targets: Sequence[TargetNetwork]) -> None:
        for target in targets:
            target.average(self._tau())
