"""Saves a policy in a form that needs no dopa_ext, once that form has been seen to act alike."""

import contextlib
import json
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from dopa_ext.compute.backend import native_log_hidden, tf
from dopa_ext.configuration.statements import Reference, leaves
from dopa_ext.configuration.syntax import config_values
from dopa_ext.core.drafts import NO_ROOM, draft_in
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import FINDERS_CACHE, Manifest, claim, in_the_way
from dopa_ext.core.specs import Arrays
from dopa_ext.core.state import State
from dopa_ext.envs.reading import ACTION_MASK
from dopa_ext.policies import onnx_format
from dopa_ext.policies.policy import Policy, Which, read_policy, rebuild_policy
from dopa_ext.policies.policy_graph import STATE, PolicyGraph

Loaded = Callable[[Arrays], Arrays]  # An export as another program calls it.
_EPISODES, _STEPS = 8, 8  # An export is compared with the policy on so many made-up observations.
_MOST_TIES = 1  # Where two actions are equally good, the last bit of a sum decides between them.
_LARGEST_BOUND = 1e6  # An environment gives larger bounds to say that there are none.


def export(base_dir: str, checkpoint: Which, out: Path, onnx: bool) -> None:
    """Replaces an earlier export, and nothing else."""
    _claim(out, onnx)
    saved = read_policy(base_dir, checkpoint)
    with tf.device("/CPU:0"):
        policy = rebuild_policy(saved)
    graph, out = PolicyGraph(policy), Path(os.path.abspath(out))
    metadata = {"steps": saved["steps"], "environment": _environment(saved), **graph.describe()}
    with draft_in(out.parent, out.name) as draft:
        write = onnx_format.write if onnx else _write_saved_model
        loaded = write(graph, json.dumps(metadata, indent=2), draft / out.name)
        if (misses := _disagreements(policy, graph, loaded)) > _MOST_TIES:
            raise ConfigError(
                f"The exported policy chose other actions than load_policy on {misses} of "
                f"{_EPISODES * _STEPS} observations, so nothing was written. Its network may draw "
                "random numbers, or not be convertible. Try another --format, or use load_policy."
            )
        _claim(out, onnx)


def _claim(out: Path, onnx: bool) -> None:
    """A SavedModel's folder is replaced as a whole, so every file in it must be ours."""
    if onnx:
        claim(out, onnx_format.IS_OURS, "--out")
    elif os.path.lexists(out):
        if out.is_symlink() or not out.is_dir() or out.resolve() == Path.cwd():
            raise in_the_way(out, "--out")
        manifest = Manifest(out, "--out")
        for path in _files(out):
            claim(path, manifest.lists, "--out")


def _files(folder: Path) -> list[Path]:
    paths = sorted(path for path in folder.rglob("*") if path.name != FINDERS_CACHE)
    return [path for path in paths if path.is_symlink() or not path.is_dir()]


def _environment(saved: State) -> dict[str, Any]:
    """Gives the bindings that made the observations, which an export's caller must match."""
    values = config_values(saved["config"])
    own = {key: values.get(key) for key in ("Runner.create_environment_fn", "Runner.wrappers")}
    makers = {leaf.name for leaf in leaves(list(own.values())) if isinstance(leaf, Reference)}
    makers.add("AtariPreprocessing")
    own |= {key: value for key, value in values.items() if key.rpartition(".")[0] in makers}
    return {key: repr(value) for key, value in own.items()}


def _write_saved_model(graph: PolicyGraph, metadata: str, path: Path) -> Loaded:
    def call(*tensors: tf.Tensor) -> Any:
        outputs = tuple(graph(*tensors).values())
        return outputs if len(outputs) > 1 else outputs[0]

    module = tf.Module()
    module.weights, module.__call__ = graph.variables, graph.traced(call)
    logging.getLogger("absl").setLevel(logging.ERROR)
    # TensorFlow reads some paths as patterns, such as one with brackets, so it never sees ours.
    with native_log_hidden(), contextlib.chdir(path.parent):
        try:
            tf.saved_model.save(module, "model", graph.traced(graph))
        except tf.errors.OpError as error:
            for number in (n for n in NO_ROOM if os.strerror(n) in error.message):
                raise OSError(number, error.message) from None
            raise
        model = tf.saved_model.load("model")
        os.rename("model", path.name)
    (path / "assets.extra").mkdir()
    (path / "assets.extra/dopa_ext.json").write_text(metadata)
    manifest = Manifest(path, "--out")
    manifest.path.write_bytes(manifest.text_with({p: p.read_bytes() for p in _files(path)}))
    return lambda inputs: model.signatures["serving_default"](**inputs)


def _disagreements(policy: Policy, graph: PolicyGraph, loaded: Loaded) -> int:
    """Plays made-up episodes side by side in the export, and one by one in the policy."""
    rng, state, found = np.random.default_rng(0), {}, []
    steps = [_made_up(policy, graph, rng) for _ in range(_STEPS)]
    if graph.state_width:
        state[STATE] = np.zeros((_EPISODES, graph.state_width), np.float32)
    for inputs in steps:
        outputs = loaded(inputs | state)
        state = {name: np.asarray(outputs[f"next_{name}"]) for name in state}
        found.append(np.asarray(outputs["action"]))
    radius, misses = getattr(policy.adapters.actions, "radius", 0), 0
    for row in range(_EPISODES):
        policy.reset()
        for inputs, actions in zip(steps, found, strict=True):
            wanted = np.ravel(policy.act(*graph.arguments_of_act(inputs, row)))
            tolerance = 1e-3 * np.maximum(radius, np.abs(wanted) * (wanted.dtype.kind == "f"))
            misses += not np.all(np.abs(np.ravel(actions[row]) - wanted * 1.0) <= tolerance)
    return misses


def _made_up(policy: Policy, graph: PolicyGraph, rng: np.random.Generator) -> Arrays:
    """Gives one step's inputs. They fit the space, and every mask allows some action."""
    inputs = {}
    for leaf, spec in zip(graph.leaves, graph.inputs, strict=False):
        space, shape = leaf.space, (_EPISODES, *leaf.space.shape)
        if normalization := policy.normalization:
            values = rng.normal(normalization.mean, np.sqrt(normalization.variance), shape)
        elif (
            isinstance(space, spaces.Box) and np.abs([space.low, space.high]).max() > _LARGEST_BOUND
        ):
            values = rng.normal(size=shape).clip(space.low, space.high)
        else:
            space.seed(int(rng.integers(2**31)))
            values = np.array([space.sample() for _ in range(_EPISODES)])
        inputs[spec.name] = values.astype(spec.dtype.as_numpy_dtype)
    if size := policy.adapters.observations.mask_size:
        draws = rng.random((_EPISODES, size))
        inputs[ACTION_MASK] = draws >= np.median(draws, axis=1, keepdims=True)
    return inputs
