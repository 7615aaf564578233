"""A whole policy as one TensorFlow function, from the environment's observations to its actions.

It does in the graph what envs/observations.py and envs/actions.py do in NumPy.
"""

import math
import re
from typing import Any

import numpy as np
from gymnasium import spaces

from dopa_ext.agents.bases.base import Agent
from dopa_ext.compute.backend import tf
from dopa_ext.core.specs import LEGAL, MEMORY
from dopa_ext.envs.actions import ActionAdapter, BoxActions
from dopa_ext.envs.observations import Leaf
from dopa_ext.envs.reading import ACTION_MASK
from dopa_ext.envs.spaces import Adapters

STATE = "state"  # Frame stacks and memory as one float32 vector; zeros start an episode.


class PolicyGraph:
    def __init__(self, agent: Agent, adapters: Adapters) -> None:
        self._agent, self._adapters = agent, adapters
        observations = adapters.observations
        self._leaves = list(observations.leaves)
        self._leaves.sort(key=lambda leaf: [(isinstance(k, str), k) for k in leaf.path])
        self.inputs = [
            tf.TensorSpec([None, *leaf.space.shape], leaf.space.dtype, name)
            for leaf, name in zip(self._leaves, _names(self._leaves), strict=True)
        ]
        if size := observations.mask_size:
            self.inputs.append(tf.TensorSpec([None, size], tf.bool, ACTION_MASK))
        state = agent.initial_state(1)  # Exploration's own parts are of no use here.
        self._state = {n: part for n, part in state.items() if n in agent.inputs or n == MEMORY}
        if self._state:
            width = sum(part.size for part in self._state.values())
            self.inputs.append(tf.TensorSpec([None, width], tf.float32, STATE))

    def __call__(self, *tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        observations = self._adapters.observations
        encoded = {leaf: _encode(leaf, x) for leaf, x in zip(self._leaves, tensors, strict=False)}
        inputs = {name: encoded[leaf] for name, leaf in observations.images.items()}
        if observations.features:
            inputs["vector"] = tf.concat([encoded[leaf] for leaf in observations.features], axis=1)
        if observations.mask_size:
            inputs[LEGAL] = tensors[len(self._leaves)]
        sizes = [part.size for part in self._state.values()]
        pieces = tf.split(tensors[-1], sizes, axis=1) if sizes else []
        for (name, part), piece in zip(self._state.items(), pieces, strict=True):
            before = tf.reshape(piece, [-1, *part.shape[1:]])
            if name != MEMORY:
                before = tf.concat([before[..., inputs[name].shape[-1] :], inputs[name]], axis=-1)
            inputs[name] = before
        with self._agent.standalone():
            outputs = {**inputs, **self._agent.greedy(inputs)}
        results = {"action": _decode(self._adapters.actions, outputs["action"])}
        if self._state:
            flat = [tf.reshape(outputs[name], [-1, p.size]) for name, p in self._state.items()]
            results[f"next_{STATE}"] = tf.concat(flat, axis=1)
        return results


def _names(leaves: list[Leaf]) -> list[str]:
    paths = ["_".join(["observation", *map(str, leaf.path)]) for leaf in leaves]
    names = [re.sub(r"[^a-z0-9]+", "_", path.lower()) for path in paths]
    if len(names) == 1:
        return ["observation"]
    return [name if names.count(name) == 1 else f"{name}_{i}" for i, name in enumerate(names)]


def _encode(leaf: Leaf, values: tf.Tensor) -> tf.Tensor:
    """Always as floats: a network casts its images anyway."""
    if leaf.one_hot_sizes is not None:
        indices = tf.reshape(tf.cast(values, tf.int64), [-1, len(leaf.one_hot_sizes)])
        indices -= np.ravel(leaf.space.start).astype(np.int64)
        sizes = leaf.one_hot_sizes.tolist()
        return tf.concat([tf.one_hot(indices[:, i], size) for i, size in enumerate(sizes)], axis=1)
    values = tf.cast(values, tf.float32)
    if leaf.image_axes is not None:
        values = tf.transpose(values, [0, *(1 + axis for axis in leaf.image_axes)])
    else:
        values *= leaf.scale
    return tf.reshape(values, [-1, *leaf.part.shape])


def _decode(adapter: ActionAdapter, actions: tf.Tensor) -> tf.Tensor:
    space: Any = adapter.space
    if isinstance(adapter, BoxActions):
        values = tf.cast(actions, tf.float64) * adapter.radius + adapter.centre
        values = tf.minimum(tf.maximum(values, adapter.low), adapter.high)
        values = values if np.dtype(space.dtype).kind == "f" else tf.round(values)
    elif isinstance(space, spaces.Discrete):
        values = actions + int(space.start)
    else:
        sizes = np.array(adapter.spec.sizes)
        strides = np.array([math.prod(sizes[i + 1 :]) for i in range(len(sizes))], np.int64)
        values = actions[:, None] // strides % sizes + np.ravel(adapter.start).astype(np.int64)
    return tf.cast(tf.reshape(values, [-1, *space.shape]), space.dtype)
