"""Carries this process's gin configuration to the environments' worker processes."""

from typing import Any

from dopa_ext.configuration import gin_state, loading
from dopa_ext.configuration.operative import OperativeConfig
from dopa_ext.configuration.statements import Reference, leaves
from dopa_ext.core.gin_names import EXTERNAL
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.envs.workers import WorkerPlan


def plan_workers(count: int, recipe: EnvironmentRecipe, runner: type) -> WorkerPlan:
    """The functions that came to `runner` from gin travel by name, and the others by pickle."""
    owner = gin_state.configurable_of(runner)
    bound = gin_state.called().get(("", owner.selector if owner else ""), {})
    values, modules = {}, list(loading.loaded().imports)
    for (scope, selector), parameters in gin_state.bound().items():
        for name, value in parameters.items():
            values[f"{scope}/{selector}.{name}".removeprefix("/")] = gin_state.from_gin(value)
    named = [leaf.name for leaf in leaves(list(values.values())) if isinstance(leaf, Reference)]
    paths = {name.rpartition("/")[2] for name in [*(k.rpartition(".")[0] for k in values), *named]}
    for selector in sorted(paths):
        for owner in gin_state.matching(selector):
            # Ours would bring in TensorFlow, and the spawn itself imports the main module.
            if (module := owner.target.__module__).partition(".")[0] not in (
                "dopa_ext",
                "__main__",
            ):
                modules.append(module)

    def by_name(function: Any, given: Any) -> Any:
        given = gin_state.from_gin(given or function)
        return given.name if isinstance(given, Reference) and not given.called else function

    wrappers = bound.get("wrappers") or recipe.wrappers
    portable = recipe._replace(
        create=by_name(recipe.create, bound.get("create_environment_fn")),
        wrappers=[by_name(*pair) for pair in zip(recipe.wrappers, wrappers, strict=True)],
    )
    return WorkerPlan(
        count, modules, sorted(paths & EXTERNAL), OperativeConfig([], values).text(), portable
    )
