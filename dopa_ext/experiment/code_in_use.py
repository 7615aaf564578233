"""Says which of the user's code decides a run's results."""

from collections.abc import Sequence
from typing import Any

from gymnasium.vector import AsyncVectorEnv

from dopa_ext.agents.bases.protocol import Player
from dopa_ext.configuration import gin_state, user_code
from dopa_ext.configuration.operative import OperativeConfig
from dopa_ext.configuration.statements import leaves, selectors_in
from dopa_ext.core.hyperparameters import values_of
from dopa_ext.envs.layers import named_layers
from dopa_ext.experiment.hooks import Hook
from dopa_ext.experiment.settings import RunSettings


def code_in_use(
    config: OperativeConfig, settings: RunSettings, agent: Player, env: Any, hooks: Sequence[Hook]
) -> user_code.Code:
    """Gives the user's code that the run's agent, environment and bindings use.

    Hooks only watch a run, so their code is left out. An imported module that defines nothing for
    gin must be imported for its side effects, and so it counts.
    """
    values = {key: value for key, value in config.values.items() if key != "Runner.hooks"}
    named = [each.target for name in selectors_in(values) for each in gin_state.matching(name)]
    of_hooks = {cls for hook in hooks for cls in type(hook).__mro__}
    given = leaves([*values_of(settings.replace(hooks=())).values(), *values_of(agent).values()])
    used = [agent, *named_layers(env).values(), *_in_other_processes(env), *filter(callable, given)]
    used += [target for target in named if target not in of_hooks]
    return user_code.collect(used, sorted(set(config.imports) - gin_state.defining_modules()))


def _in_other_processes(env: Any) -> list[Any]:
    """Gives what makes an AsyncVectorEnv's environments: functions, and a registered module."""
    if not isinstance(core := env.unwrapped, AsyncVectorEnv):
        return []
    entry_point = core.spec.entry_point if core.spec else None
    registered = entry_point.partition(":")[0] if isinstance(entry_point, str) else entry_point
    return [*core.env_fns, *filter(None, [registered])]
