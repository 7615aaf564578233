"""A whole policy as one TensorFlow function, from the environment's observations to its actions."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from gymnasium import spaces

from dopa_ext.compute.backend import tf
from dopa_ext.core.specs import MEMORY, Arrays
from dopa_ext.envs.array_ops import ArrayOps
from dopa_ext.envs.observations import Leaf
from dopa_ext.envs.reading import ACTION_MASK, Path, children, indexed
from dopa_ext.policies.policy import Policy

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
    def __init__(self, policy: Policy) -> None:
        self._agent, self._adapters = agent, adapters = policy.agent, policy.adapters
        self._normalization = policy.normalization
        self.variables = [weight.value for weight in agent.model.weights]
        self.leaves = list(adapters.observations.leaves)
        self.leaves.sort(key=lambda leaf: [(isinstance(k, str), k) for k in leaf.path])
        raw_type = self._normalization and self._normalization.dtype
        self.inputs = [
            tf.TensorSpec([None, *leaf.space.shape], raw_type or leaf.space.dtype, name)
            for leaf, name in zip(self.leaves, _names(self.leaves), strict=True)
        ]
        if size := adapters.observations.mask_size:
            self.inputs.append(tf.TensorSpec([None, size], tf.bool, ACTION_MASK))
        state = agent.initial_state(1)  # Exploration's own parts are of no use here.
        self._state = {n: part for n, part in state.items() if n in agent.inputs or n == MEMORY}
        self.state_width = sum(part.size for part in self._state.values())
        if self._state:
            self.inputs.append(tf.TensorSpec([None, self.state_width], tf.float32, STATE))

    def traced(self, function: Callable[..., Any]) -> Any:
        """Makes a tf.function whose arguments have the inputs' names, for callers to use."""

        def call(*tensors: tf.Tensor) -> Any:
            return function(*tensors)

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(spec.name, kind) for spec in self.inputs]
        vars(call)["__signature__"] = inspect.Signature(parameters)
        return tf.function(call, input_signature=self.inputs, autograph=False)

    def describe(self) -> dict[str, Any]:
        """Says what a caller must give, and what it gets."""
        left_to_do = "The model scales and stacks it itself."
        if self._normalization:
            left_to_do = "Leave out NormalizeObservation, which is part of the model."
        meanings = {
            spec.name: f"The environment's {indexed(leaf.path)}, after its wrappers. {left_to_do}"
            for leaf, spec in zip(self.leaves, self.inputs, strict=False)
        }
        meanings[ACTION_MASK] = "True for each legal action."
        meanings[STATE] = f"Zeros at an episode's start, and then the output next_{STATE}."
        inputs = {
            spec.name: {
                "dtype": spec.dtype.name,
                "shape": spec.shape.as_list(),
                "meaning": meanings[spec.name],
            }
            for spec in self.inputs
        }
        return {"inputs": inputs, "action_space": str(self._adapters.actions.space)}

    def arguments_of_act(self, inputs: Arrays, row: int) -> tuple[Any, Any]:
        """Gives the observation and the mask that one row of the inputs stands for."""
        pairs = zip(self.leaves, self.inputs, strict=False)
        values = {leaf.path: inputs[spec.name][row] for leaf, spec in pairs}
        mask = values[ACTION_MASK,] = inputs[ACTION_MASK][row] if ACTION_MASK in inputs else None

        def part(space: spaces.Space, path: Path) -> Any:
            parts = {key: part(child, (*path, key)) for key, child in children(space).items()}
            return (
                tuple(parts.values()) if isinstance(space, spaces.Tuple) else parts or values[path]
            )

        return part(self._adapters.observations.space, ()), mask

    def __call__(self, *tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        observations = self._adapters.observations
        if self._normalization:
            tensors = (self._normalization.apply(tensors[0], _TENSORFLOW), *tensors[1:])
        values = dict(zip(self.leaves, tensors, strict=False))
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
