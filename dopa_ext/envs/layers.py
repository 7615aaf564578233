"""Finds the layers of an environment, which are the environment itself and its wrappers."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorWrapper


def wrapper_chain(env: Any) -> list[Any]:
    """Gives an environment's wrappers from the outermost on, and then the environment itself."""
    chain = [env]
    while isinstance(chain[-1], gym.Wrapper | VectorWrapper):
        chain.append(chain[-1].env)
    return chain


def named_layers(env: Any) -> dict[str, Any]:
    """Gives the layers by class name, the innermost first, with those inside a SyncVectorEnv."""
    chain = wrapper_chain(env)
    layers: dict[str, Any] = {}
    for index, inner in enumerate(chain[-1].envs if isinstance(chain[-1], SyncVectorEnv) else ()):
        layers |= {f"{name}[{index}]": layer for name, layer in named_layers(inner).items()}
    for layer in reversed(chain):
        name = type(layer).__name__
        layers[f"{name}_{len(layers)}" if name in layers else name] = layer
    return layers
