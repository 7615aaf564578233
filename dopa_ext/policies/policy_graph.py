"""A whole policy as one TensorFlow function, from the environment's observations to its actions."""

import re

from dopa_ext.agents.bases.base import Agent
from dopa_ext.compute.backend import tf
from dopa_ext.core.specs import MEMORY
from dopa_ext.envs.array_ops import ArrayOps
from dopa_ext.envs.observations import Leaf
from dopa_ext.envs.reading import ACTION_MASK
from dopa_ext.envs.spaces import Adapters

STATE = "state"  # Frame stacks and memory as one float32 vector; zeros start an episode.
_TENSORFLOW = ArrayOps(
    cast=tf.cast,
    reshape=tf.reshape,
    transpose=tf.transpose,
    take_columns=lambda tensor, columns: tf.gather(tensor, columns, axis=1),
    join_columns=lambda tensors: tf.concat(tensors, axis=1),
    clip=lambda tensor, low, high: tf.minimum(tf.maximum(tensor, low), high),
    round=tf.round,
)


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
        values = dict(zip(self._leaves, tensors, strict=False))
        legal = tensors[len(values)] if observations.mask_size else None
        inputs = observations.encode(values, legal, _TENSORFLOW)
        sizes = [part.size for part in self._state.values()]
        pieces = tf.split(tensors[-1], sizes, axis=1) if sizes else []
        for (name, part), piece in zip(self._state.items(), pieces, strict=True):
            before = tf.reshape(piece, [-1, *part.shape[1:]])
            if name != MEMORY:
                frame = tf.cast(inputs[name], tf.float32)
                before = tf.concat([before[..., frame.shape[-1] :], frame], axis=-1)
            inputs[name] = before
        with self._agent.standalone():
            outputs = {**inputs, **self._agent.greedy(inputs)}
        actions = self._adapters.actions
        chosen = tf.cast(outputs["action"], tf.int64 if actions.spec.discrete else tf.float64)
        results = {"action": actions.decode_many(chosen, _TENSORFLOW)}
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
