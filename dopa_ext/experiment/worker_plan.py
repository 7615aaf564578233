"""Carries this process's gin configuration to the environments' worker processes.

A worker imports this module, so it needs no TensorFlow.
"""

import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Sequence
from typing import Any

import gin

import dopa_ext.envs
from dopa_ext.configuration import gin_state
from dopa_ext.configuration.statements import Reference, is_writable, referenced, selectors_in
from dopa_ext.envs.atari import create_atari_environment
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.envs.workers import WorkerPlan
from dopa_ext.experiment.settings import RunSettings

_CREATE_ATARI = inspect.unwrap(create_atari_environment)  # Gin wraps it anew in each scope.
_LEAST_ENVS_OF_A_PROCESS = 4


def worker_count(settings: RunSettings, threads: int) -> int:
    """Resolves 'auto'. Of our environments, only Atari's steps cost more than a worker's messages.

    A worker imports the main module again, which would start a user's script anew. A user's
    wrapper may not expect a second process.
    """
    if settings.num_workers != "auto":
        return settings.num_workers
    main = getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", "")
    is_atari = inspect.unwrap(settings.create_environment_fn) is _CREATE_ATARI
    if not (is_atari and main.startswith("dopa_ext.")) or settings.wrappers:
        return 0
    return max(0, min(threads, settings.num_envs // _LEAST_ENVS_OF_A_PROCESS) - 1)


def plan_workers(
    count: int, recipe: EnvironmentRecipe, imports: Sequence[str]
) -> WorkerPlan | None:
    """Gives what a worker needs. Functions from gin reach it by name, and others by pickle."""
    if not count:
        return None
    runner = gin_state.configurable_of(RunSettings)
    assert runner is not None
    from_gin = gin_state.called()["", runner.selector]
    values = {
        f"{scope}/{selector}.{name}".removeprefix("/"): gin_state.from_gin(value)
        for (scope, selector), parameters in gin_state.bound().items()
        for name, value in parameters.items()
        if selector != runner.selector
    }

    def by_name(function: Any, given: Any) -> Any:
        given = gin_state.from_gin(given or function)
        return given if isinstance(given, Reference) and not given.called else function

    wrappers = from_gin.get("wrappers") or recipe.wrappers
    recipe = recipe._replace(
        create=by_name(recipe.create, from_gin.get("create_environment_fn")),
        wrappers=[by_name(*pair) for pair in zip(recipe.wrappers, wrappers, strict=True)],
    )
    paths = sorted({*selectors_in(values), *referenced([recipe.create, recipe.wrappers])})
    defining = [owner.target.__module__ for path in paths for owner in gin_state.matching(path)]
    # Our modules would bring in TensorFlow, and the spawn itself imports the main module.
    modules = [
        *imports,
        *(m for m in defining if m.partition(".")[0] not in ("dopa_ext", "__main__")),
    ]
    external = [path for path in paths if path in gin_state.EXTERNAL]
    config = "".join(f"{key} = {value!r}\n" for key, value in values.items() if is_writable(value))
    return WorkerPlan(
        count, functools.partial(_recipe_in_worker, recipe, modules, external, config)
    )


def _recipe_in_worker(
    recipe: EnvironmentRecipe, modules: Sequence[str], external: Sequence[str], config: str
) -> EnvironmentRecipe:
    shipped = pkgutil.iter_modules(dopa_ext.envs.__path__, "dopa_ext.envs.")
    for module in [*(each.name for each in shipped), *modules]:
        importlib.import_module(module)
    for path in external:
        gin_state.register_path(path)
    gin.parse_config(config, skip_unknown=True)  # The agent is unknown here.
    create, *wrappers = (
        gin.get_configurable(each.name) if isinstance(each, Reference) else each
        for each in (recipe.create, *recipe.wrappers)
    )
    return recipe._replace(create=create, wrappers=wrappers)
