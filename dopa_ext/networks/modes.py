"""Finds out whether a network computes differently in training, as one with dropout does."""

from typing import Any

from dopa_ext.compute import noise
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.specs import Arrays
from dopa_ext.networks.layers import parts_of
from dopa_ext.networks.network import Wrapper
from dopa_ext.networks.torso import Torso


def differs_in_training(network: keras.Layer, inputs: Arrays) -> bool:
    """Compares the operations of the two modes. It runs neither, so no statistic moves."""
    if not (isinstance(network, Wrapper) or any(x.is_users for x in parts_of(network, Torso))):
        return False

    def operations(training: bool) -> list[Any]:
        def call() -> None:
            with noise.seeded(0, 0):
                network(tf.nest.map_structure(tf.constant, inputs), training=training)

        graph = tf.function(call, autograph=False).get_concrete_function().graph
        return [operation.node_def for operation in graph.get_operations()]

    return operations(True) != operations(False)
