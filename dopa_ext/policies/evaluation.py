"""Scores a saved policy on fresh episodes, without changing its run."""

import contextlib
import functools
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from gymnasium.vector import VectorEnv
from tqdm import tqdm

from dopa_ext.agents.bases.base import Agent
from dopa_ext.agents.bases.functions import Function
from dopa_ext.compute import runtime
from dopa_ext.configuration.audit import audit
from dopa_ext.configuration.binding import Configuration, resolve
from dopa_ext.configuration.files import read_statements
from dopa_ext.configuration.statements import Binding
from dopa_ext.core.averages import Averages
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import user_path
from dopa_ext.core.specs import Transition, zeros
from dopa_ext.core.state import State
from dopa_ext.envs.environments import Environments
from dopa_ext.envs.global_random import OwnGlobals
from dopa_ext.envs.outcomes import SUCCESS, Episode, info_metrics
from dopa_ext.experiment.rollout import Rollout
from dopa_ext.experiment.settings import MACHINE, TASK, RunSettings, names_with
from dopa_ext.policies.environment import OneOfVector
from dopa_ext.policies.policy import (
    Which,
    last_metrics,
    read_policy,
    rebuild_agent,
    runner_setting,
    saved_configuration,
    saved_recipe,
)
from dopa_ext.policies.video import Video, filming, prepare_video


def evaluate(
    base_dir: str,
    checkpoint: Which,
    episodes: int,
    seed: int,
    gin_bindings: Sequence[str] = (),
    video_path: str | None = None,
    show_distribution: bool = False,
) -> dict[str, Any]:
    if video_path:
        prepare_video(user_path(video_path))
    saved = read_policy(base_dir, checkpoint)
    with contextlib.ExitStack() as stack:
        agent, env = stack.enter_context(playing(saved, gin_bindings, seed))
        keys = list(runner_setting("info_keys"))
        rollout = Rollout(agent, env, seed, training=False)
        step = rollout.step
        if video_path:
            quantiles = _quantile_function(agent) if show_distribution else None
            screen = OneOfVector(env.env) if isinstance(env.env, VectorEnv) else env.env
            video = stack.enter_context(filming(user_path(video_path), screen))
            step = functools.partial(_filmed_step, rollout, video, quantiles)
        finished: list[Episode] = []
        for _ in tqdm(range(episodes), unit="episode", leave=False, disable=None):
            while not (ended := step()[1]):
                pass
            finished += ended
    returns = [episode.total_reward for episode in finished]
    numbers = Averages()
    for episode in finished:
        numbers.add(episode.numbers)
    # Many tasks give is_success only where they succeed, which these episodes may never have.
    keys += [SUCCESS] * (f"train_{SUCCESS}" in last_metrics(user_path(base_dir)))
    means = info_metrics(numbers, episodes, keys).items()
    return {
        "episodes": episodes,
        "mean_return": statistics.fmean(returns),
        "std_return": statistics.pstdev(returns),
        "returns": returns,
        "lengths": [episode.length for episode in finished],
        **{f"mean_{key}" if key in (*keys, SUCCESS) else key: value for key, value in means},
        "environment": env.name,
        "checkpoint": checkpoint,
        "steps": saved["steps"],
        "seed": seed,
        **({"note": saved["note"]} if "note" in saved else {}),
    }


@contextlib.contextmanager
def playing(
    saved: State, gin_bindings: Sequence[str], seed: int
) -> Iterator[tuple[Agent, Environments]]:
    """Gives a saved policy's agent, and one environment of its run, as the bindings change it."""
    more = read_statements([], gin_bindings)
    with contextlib.ExitStack() as stack:
        loaded = stack.enter_context(saved_configuration(saved, more, with_environment=True))
        sources = {statement.place.source for statement in more}
        own = [binding for binding in loaded.bindings if binding.place.source in sources]
        # The training machine's device and threads need not exist here.
        asked = {b.parameter: b.value for b in own if b.parameter in names_with(MACHINE)}
        device, threads = asked.get("device", "auto"), asked.get("num_threads", "auto")
        machine = runtime.configure(device, "float32", threads)
        stack.enter_context(machine.scope(asked.get("eager", False), asked.get("xla", "auto")))
        stack.enter_context(OwnGlobals())
        env = Environments(saved_recipe(saved), 1, seed)
        stack.callback(env.close)
        if saved["statistics"]:
            env.persistent.freeze(saved["statistics"])
            env.restart(seed)
        agent, adapters = rebuild_agent(saved)
        _refuse_idle(own, loaded, agent)
        adapters.check_same(env.adapters)
        yield agent, env


def _quantile_function(agent: Agent) -> Function:
    quantiles = agent.compile(agent.quantiles)
    try:
        quantiles({**zeros(agent.inputs, 1), **agent.initial_state(1)})
    except TypeError as error:
        raise ConfigError(f"{error} Leave out --show_distribution.") from None
    return quantiles


def _filmed_step(
    rollout: Rollout, video: Video, quantiles: Function | None
) -> tuple[Transition, list[Episode]]:
    image = video.screen()
    transition, episodes = rollout.step()
    if quantiles is not None:
        fractions, values = quantiles(transition.extras)
        image = video.with_distribution(image, fractions[0], values[0], transition.action[0])
    video.add(image)
    return transition, episodes


def _refuse_idle(own: list[Binding], loaded: Configuration, agent: Agent) -> None:
    others = []
    for binding in own:
        owner = resolve(binding.selector, binding.place)
        allowed = {
            RunSettings: (*names_with(TASK), *names_with(MACHINE)),
            type(agent): agent.evaluation_parameters,
        }
        if owner.target not in allowed:
            others.append(binding)
        elif binding.parameter not in allowed[owner.target]:
            raise binding.place.error(
                f"{owner.name}.{binding.parameter} has no effect on an evaluation. Of "
                f"{owner.name}, it takes: {', '.join(allowed[owner.target]) or 'nothing'}."
            )
    audit(loaded, agent, only=others)
