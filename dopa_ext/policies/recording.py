"""Writes a saved policy's play as a Minari data set."""

import copy
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from tqdm import tqdm

from dopa_ext.agents.bases.base import Agent
from dopa_ext.agents.bases.exploration import random_actions
from dopa_ext.core.drafts import SUFFIX, draft_in
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import FINDERS_CACHE, claim_folder
from dopa_ext.core.specs import Arrays
from dopa_ext.datasets import minari_format
from dopa_ext.datasets.episodes import RecordedEpisode
from dopa_ext.envs.contract import Rows
from dopa_ext.envs.reading import is_ignored
from dopa_ext.envs.sources import Shown, Source, Step
from dopa_ext.experiment.rollout import Rollout
from dopa_ext.policies.evaluation import playing
from dopa_ext.policies.policy import Which, read_policy


def record(
    base_dir: str,
    checkpoint: Which,
    out: Path,
    steps: int,
    epsilon: float = 0.0,
    seed: int = 0,
    gin_bindings: Sequence[str] = (),
) -> dict[str, Any]:
    claim_folder(out, "--out")
    _refuse_filled(out)
    minari_format.import_minari()
    minari_format.dataset_id(out)  # A name that Minari cannot list is refused before any step.
    saved, returns = read_policy(base_dir, checkpoint), list[float]()
    with playing(saved, gin_bindings, seed) as (agent, env):
        (track,) = env.batch.tracks
        tap = track.source = _Tap(track.source)
        rollout = Rollout(_Behaviour(agent, epsilon), env, seed, training=False)  # type: ignore[arg-type]
        rollout.restart(seed)
        observed = _seen(env.adapters.observations.space)
        episodes = _episodes(rollout, tap, observed, steps, returns)
        with draft_in(out, "data") as draft:
            acted_in = env.adapters.actions.space
            count = minari_format.write(draft / "data", out, observed, acted_in, episodes)
            _refuse_filled(out)
    mean = float(np.mean(returns)) if returns else None
    return {"out": str(out), "steps": steps, "episodes": count, "mean_return": mean}


def _refuse_filled(out: Path) -> None:
    names = os.listdir(out) if os.path.isdir(out) else ()
    if not all(name == FINDERS_CACHE or name.endswith(SUFFIX) for name in names):
        raise ConfigError(f"{out} is not empty. Give --out a new or empty folder.")


class _Behaviour:
    """It acts as the policy does in evaluation, but for a share `epsilon` of uniform actions."""

    whole_episodes = False

    def __init__(self, agent: Agent, epsilon: float) -> None:
        self._agent, self._epsilon = agent, epsilon
        self.steps, self.initial_state = agent.steps, agent.initial_state

    def act(
        self, observation: Arrays, state: Arrays, rng: np.random.Generator, training: bool
    ) -> tuple[np.ndarray, Arrays, Arrays]:
        explores = rng.random() < self._epsilon
        if self._epsilon < 1:
            actions, state, _ = self._agent.act(observation, state, rng, training)
        if explores:
            actions = random_actions(self._agent.actions, observation, rng)
        return actions, state, {}


class _Tap:
    """It stands in for a source of one environment, and notes what that shows and pays."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def reset(self, seed: int | None, finished: Any = None) -> Iterator[Shown]:
        for shown in self._source.reset(seed, finished):
            self.shown = self._copy(*shown)
            yield shown

    def step(self, actions: Any) -> Step:
        shown, reward, *_ = step = self._source.step(actions)
        self.shown = self._copy(*shown[-1])
        self.last_step = np.asarray(reward).item(), self.shown
        return step

    def _copy(self, rows: Rows, observation: Any, mask: Any) -> tuple[Any, Any]:
        """The environment may reuse its arrays, and a vector's have a batch axis."""
        if not isinstance(rows, int):
            observation = next(iterate(self._source.env.observation_space, observation))
            mask = None if mask is None else mask[0]
        return copy.deepcopy((observation, mask))


def _episodes(
    rollout: Rollout, tap: _Tap, observed: gym.Space, steps: int, returns: list[float]
) -> Iterator[RecordedEpisode]:
    """A lost life ends an episode, as it does for the agent. The last may be truncated early."""
    shown, rows = [tap.shown], []
    for left in tqdm(range(steps - 1, -1, -1), unit="step", leave=False, disable=None):
        transition, games = rollout.step()
        returns += [game.total_reward for game in games]
        reward, after = tap.last_step
        action = rollout.env.adapters.actions.decode(transition.action[0])
        terminated = bool(transition.terminated[0])
        truncated = not terminated and bool(transition.truncated[0] or not left)
        shown.append(after)
        rows.append((action, reward, terminated, truncated))
        if terminated or truncated:
            seen, masks = zip(*shown, strict=True)
            room: Any = create_empty_array(observed, len(seen))
            observations = concatenate(observed, seen, room)
            adapter = rollout.env.adapters.observations
            in_info = adapter.mask_size and not adapter.mask_in_observation
            legal = [np.ones(adapter.mask_size) if mask is None else mask for mask in masks]
            actions, rewards, terminations, truncations = map(np.array, zip(*rows, strict=True))
            kept = np.array(legal, np.int8) if in_info else None
            yield RecordedEpisode(observations, actions, rewards, terminations, truncations, kept)
            shown, rows = [tap.shown], []


def _seen(space: gym.Space) -> gym.Space:
    """Leaves out the parts that the run ignores, which Minari may be unable to hold."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict(
            [(key, _seen(part)) for key, part in space.items() if not is_ignored(part)]
        )
    return spaces.Tuple(map(_seen, space)) if isinstance(space, spaces.Tuple) else space
