"""Turns the statements of Dopamine's gin files into ours. docs/dopamine.md has the rules."""

import logging
import re
from collections.abc import Sequence

from dopa_ext.compat import agents, dialects, runner
from dopa_ext.compat.source import Source
from dopa_ext.configuration import gin_state
from dopa_ext.configuration.binding import import_module
from dopa_ext.configuration.statements import Binding, Import
from dopa_ext.core.errors import suggest

# Dopamine's files import these only to register names with gin.
_DROPPED_IMPORTS = ("dopamine", "gin", "flax", "jax", "optax", "tensorflow")
# These choose a device, a log or a file name, or repeat what the spaces say.
_WITHOUT_EFFECT = {
    *("tf_device", "use_staging", "use_new_replay_buffer", "max_tf_checkpoints_to_keep"),
    *("summary_writing_frequency", "collector_allowlist", "collectors", "debug_mode"),
    *("checkpoint_file_prefix", "logging_file_prefix", "log_every_n", "use_legacy_logger"),
    *("fine_grained_print_to_console", "allow_partial_reload"),
    *("is_debugging", "checkpoint_frequency"),
    *("observation_shape", "observation_dtype", "game", "runtype"),
    *(f"log_{what}_statistics" for what in ("moe", "dormant", "network")),
}
# Dopamine no longer has their owner, and this value asked it to do nothing.
_LEFTOVERS = [("get_mask_updater.mode", "dense")]
# These are alternatives to what another binding chose. In Dopamine, too, nothing would call them.
_ALTERNATIVES: tuple[str, ...] = ("Network", "Optimizer", "create_optimizer", "Recycler", "MoE")
_ALTERNATIVES += ("LayerReset", "SamplingDistribution", "Preprocessing", "_environment", "_env")

_DOPAMINES_MODULES = re.compile(
    r"dopamine|(atari|gym)_lib|minatar_env|preprocessing|checkpointer|weight_recyclers|fixed_replay"
    r"|samplers|losses|elements|accumulator|sum_tree|logger|train|(soft)?moe|routers|types"
    r"|\w*(collector|dispatcher|utils|run_experiment|runner|_agents?|networks|replay_buffer)"
)


def is_dopamine(statements: Sequence[Binding | Import]) -> bool:
    return any(_package(statement) == "dopamine" for statement in statements)


def translate(statements: Sequence[Binding | Import]) -> list[Binding | Import]:
    """Translates the statements. Bindings in our own names may be among them, and pass through."""
    imports = [s for s in statements if isinstance(s, Import)]
    kept = [statement for statement in imports if _package(statement) not in _DROPPED_IMPORTS]
    for statement in kept:
        import_module(statement)
    files = {s.place.source for s in imports if _package(s) == "dopamine"}
    of_a_fork = [s.module for s in imports if _package(s) == "dopamine" and not _is_dopamines(s)]
    source = Source([s for s in statements if isinstance(s, Binding)], files, of_a_fork)
    own_agent = source.bound("Runner", "create_agent_fn")
    dialect = None if own_agent else dialects.choose(source)
    runner.translate(source, continuous=bool(dialect and dialect.continuous))
    if dialect is not None:
        agents.translate(source, dialect)
    for binding in source.untaken():
        _check_untranslated(binding, source, dialect)
    if source.dropped:
        logging.info(f"These have no effect here: {', '.join(dict.fromkeys(source.dropped))}.")
    return [*kept, *source.result()]


def _check_untranslated(binding: Binding, source: Source, dialect: dialects.Dialect | None) -> None:
    """Drops, refuses or passes on a binding that no rule took."""
    name, key = binding.selector.rpartition(".")[2], binding.key
    known = gin_state.matching(name)
    users_own = any(not each.selector.startswith("dopa_ext.") for each in known)
    theirs = binding.place.source in source.files or not known
    if users_own:
        source.keep(binding)
    elif binding.parameter in _WITHOUT_EFFECT or (key, binding.value) in _LEFTOVERS:
        source.drop(binding)
    elif dialect and theirs and name in dialects.OWNERS and name not in dialect.owners:
        raise binding.place.error(
            f"Dopamine would ignore {key}, because the agent is '{dialect.name}', which reads "
            f"{', '.join(dialect.owners)}. Correct create_agent.agent_name, or this binding."
        )
    elif name.endswith(_ALTERNATIVES) and not known:
        source.refuse_unknown_parameter(binding, _WITHOUT_EFFECT)
        source.drop(binding)
    elif dialect and theirs and dialect.hides(name, binding.parameter):
        reader = dialect.reader(binding.parameter)
        raise binding.place.error(f"Dopamine would ignore {key}. Bind it on {reader}.")
    elif known:
        source.keep(binding)
    else:
        source.refuse_unknown_parameter(binding, _WITHOUT_EFFECT)
        source.refuse_fork(binding, name)
        hint = suggest(name, [*dialects.OWNERS, *gin_state.all_names()])
        raise binding.place.error(
            f"dopa_ext has nothing like {name}, so it cannot run `{key}`. Remove it, or import "
            f"the module of yours that defines it. {hint}".strip()
        )


def _is_dopamines(statement: Import) -> bool:
    return _DOPAMINES_MODULES.fullmatch(statement.module.rpartition(".")[2]) is not None


def _package(statement: Binding | Import) -> str | None:
    return statement.module.partition(".")[0] if isinstance(statement, Import) else None
