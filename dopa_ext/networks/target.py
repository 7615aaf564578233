"""A slow copy of a network, to bootstrap from."""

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
