"""Finds the state that an agent holds, so that it resumes without a line about checkpoints."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dopa_ext.agents.bases.protocol import Player
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.networks.layers import parts_of
from dopa_ext.networks.weights import Variables, named_variables
from dopa_ext.optim.learner import Learner


def unsaved_parts(agent: Player, learners: Sequence[Learner]) -> dict[str, Any]:
    """Gives the unsaved networks, Keras optimizers, variables and generators, by attribute name."""
    saved = {*map(id, agent.weights.variables.values()), *map(id, agent.parts.values())}
    trained = {f"learner_{i}_weights": learner.layers for i, learner in enumerate(learners)}
    found: dict[str, Any] = {}
    for name, value in {**vars(agent), **trained}.items():
        if value is agent.parts:
            continue
        key = f"{name}_attribute" if name in agent.parts else name  # A learner may have the name.
        variables = _variables(value)
        if not saved.issuperset(map(id, variables.values())):
            found[key] = Variables(variables, finite=isinstance(value, keras.Layer))
            saved.update(map(id, variables.values()))
        elif isinstance(value, np.random.Generator) and id(value) not in saved:
            found[key] = value
    # Dropout draws from these only outside the agent's compiled functions.
    if generators := parts_of(vars(agent), keras.random.SeedGenerator):
        found["keras_seeds"] = Variables(_variables([each.state for each in generators]))
    if any(not optimizer.built for optimizer in parts_of(vars(agent), keras.Optimizer)):
        raise ConfigError(
            "The agent holds a Keras optimizer that is not built, so no checkpoint would have its "
            "state. Call its build(variables) in build_training, or use self.new_learner."
        )
    return found


def check_tracked(network: keras.Layer, used: Sequence[tf.Variable]) -> None:
    known = {id(weight.value) for weight in network.weights}
    if lost := [variable.name for variable in used if id(variable) not in known]:
        raise ConfigError(
            f"The network uses the variable '{lost[0]}', which is not among its weights, so it "
            "would be neither trained nor saved. Make it with add_weight, in a layer that the "
            "network holds as an attribute."
        )


def _variables(value: Any) -> dict[str, tf.Variable]:
    if isinstance(value, keras.Layer):
        return named_variables(value)
    optimizers = parts_of(value, keras.Optimizer)
    found = parts_of([value, [o.variables for o in optimizers]], keras.Variable | tf.Variable)
    plain = (v.value if isinstance(v, keras.Variable) else v for v in found)
    return {str(i): variable for i, variable in enumerate(plain)}
