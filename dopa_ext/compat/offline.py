"""Translates Dopamine's `labs/offline_rl`. There a flag gives the data, and here a binding."""

from dopa_ext.compat.dialects import FULL_RAINBOW, Dialect
from dopa_ext.compat.source import Source
from dopa_ext.configuration.statements import Binding, Reference

_BUFFER, _DR3, _RAINBOW = "JaxFixedReplayBuffer", "OfflineJaxDR3Agent", "OfflineJaxRainbowAgent"


def of_the_lab(source: Source) -> list[Binding]:
    """Gives the bindings that show a file to be the offline lab's, before any is translated."""
    classes = (_BUFFER, _DR3, _RAINBOW)
    found = [b for b in source.untaken() if b.selector.rpartition(".")[2] in classes]
    return found or [
        b for b in source.bound("create_agent", "agent_name")[-1:] if b.value == "jax_dr3"
    ]


def translate(source: Source, dialect: Dialect) -> None:
    if not (found := of_the_lab(source)):
        return
    if not source.bound("Runner", "dataset"):
        raise found[0].place.error(
            "this agent learns from recorded data. Add --gin_bindings "
            "\"Runner.dataset = 'FOLDER'\", with Dopamine's replay files or a Minari data set."
        )
    source.carry(_BUFFER, "replay_capacity", "DopamineReplay.steps_per_file", None)
    source.carry(_BUFFER, "batch_size", "ReplayBuffer.batch_size", 32)
    target, terms = dialect.target, {}
    if dialect.name == "jax_dr3":
        source.put(f"{target}.loss_type", "huber")
        terms = {"DR3Term": (_DR3, "dr3_coefficient"), "CQLTerm": (_DR3, "cql_coefficient")}
    elif dialect.own == FULL_RAINBOW:
        source.require(_RAINBOW, "td_coefficient", 1, "another weight of the TD loss")
        for name, forced in (("noisy", False), ("replay_scheme", "uniform")):
            source.put(f"{target}.{name}", forced, source.take(FULL_RAINBOW, name))
        terms = {"CQLTerm": (_RAINBOW, "bc_coefficient")}
    used = {term: theirs for term, theirs in terms.items() if source.value(*theirs, 0)}
    source.put(f"{target}.offline_terms", [Reference(term) for term in used])
    for term, (owner, parameter) in used.items():
        source.carry(owner, parameter, f"{term}.coefficient", 0)
