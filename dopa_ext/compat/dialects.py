"""Finds which of Dopamine's agents the files mean, and the classes whose bindings it reads."""

from typing import NamedTuple

from dopa_ext.compat.source import Source
from dopa_ext.core.errors import suggest

_JAX_BUFFERS = ("ReplayBuffer", "OutOfGraphReplayBuffer", "OutOfGraphPrioritizedReplayBuffer")
_TF_BUFFERS = ("WrappedReplayBuffer", "WrappedPrioritizedReplayBuffer")
FULL_RAINBOW, ATARI_100K = "JaxFullRainbowAgent", "Atari100kRainbowAgent"


class Dialect(NamedTuple):
    name: str  # The agent's name in Dopamine.
    agent: str  # The agent's name here.
    target: str  # The name of the agent's class here.
    classes: tuple[str, ...]  # Dopamine's class, and then those of its ancestors that it reads.
    network: str  # The name of the agent's default network in Dopamine.

    @property
    def own(self) -> str:
        return self.classes[0]

    @property
    def shared(self) -> str:
        """Gives the one class under whose name Dopamine reads the shared parameters."""
        return self.classes[-1]

    @property
    def continuous(self) -> bool:
        return self.name.startswith("continuous")

    @property
    def recycled(self) -> bool:
        return self.own.startswith("Recycled")

    @property
    def jax(self) -> bool:
        return self.shared not in ("DQNAgent", "RainbowAgent")

    @property
    def buffers(self) -> tuple[str, ...]:
        return _JAX_BUFFERS if self.jax else (_TF_BUFFERS[self.shared != "DQNAgent"],)

    @property
    def owners(self) -> list[str]:
        """Gives the classes in OWNERS whose bindings this agent reads."""
        return [*self.classes, *self.buffers]

    def reader(self, parameter: str) -> str:
        """Gives the class that takes `network`, `seed` or `epsilon_fn`, and hides it from bases."""
        having = {
            "network": [
                name for name in self.classes if "MoE" not in name and "Offline" not in name
            ],
            "seed": [n for n in self.classes if n.startswith(("SPR", "Atari100k", "JaxFull"))],
            "epsilon_fn": [name for name in self.classes if name in ("SPRAgent", FULL_RAINBOW)],
        }
        return next(iter(having.get(parameter, ())), self.shared)

    def hides(self, owner: str, parameter: str) -> bool:
        hidden = parameter in ("network", "seed", "epsilon_fn") and owner in self.classes
        return hidden and owner != self.reader(parameter)


def _table(prefix: str, *rows: tuple[str, str, str, str]) -> dict[str, Dialect]:
    return {
        name: Dialect(
            prefix + name,
            ours.split()[0],
            f"{ours.split()[1]}Agent",
            tuple(f"{word}Agent" for word in theirs.split()),
            f"{network}Network",
        )
        for name, ours, theirs, network in rows
    }


_RAINBOW, _FULL = "rainbow Rainbow", "JaxFullRainbow JaxDQN"
_100K = f"Atari100kRainbow {_FULL}"
# The agents are listed by the function that picks them. Each agent follows those whose classes it
# also reads.
_CREATORS = {
    "create_agent": _table(
        "",
        ("dqn", "dqn DQN", "DQN", "NatureDQN"),
        ("rainbow", _RAINBOW, "Rainbow", "Rainbow"),
        ("implicit_quantile", "iqn ImplicitQuantile", "ImplicitQuantile Rainbow", "Quantile"),
        ("fqf", "fqf FQF", "FQF Rainbow", "Quantile"),
        ("jax_dqn", "dqn DQN", "JaxDQN", "NatureDQN"),
        ("jax_rainbow", _RAINBOW, "JaxRainbow", "Rainbow"),
        ("jax_quantile", "quantile Quantile", "JaxQuantile", "Quantile"),
        ("jax_implicit_quantile", "iqn ImplicitQuantile", "JaxImplicitQuantile", "Quantile"),
        ("full_rainbow", _RAINBOW, _FULL, "FullRainbow"),
        ("ppo", "ppo PPO", "PPO", "PPOActorCritic"),
        ("atari_100k", _RAINBOW, _100K, "FullRainbow"),
        ("spr", "spr SPR", f"SPR {_100K}", "SPR"),
        ("moe_dqn", "dqn DQN", "DQNMoE JaxDQN", "NatureDQN"),
        ("moe_full_rainbow", _RAINBOW, f"JaxFullRainbowMoE {_FULL}", "FullRainbow"),
        ("moe_der", _RAINBOW, f"Atari100kRainbowMoE {_100K}", "FullRainbow"),
        ("jax_dr3", "dqn DQN", "OfflineJaxDR3 JaxDQN", "NatureDQN"),
    ),
    "create_agent_recycled": _table(
        "recycled ",
        ("dqn", "redo RecycledDQN", "RecycledDQN JaxDQN", "NatureDQN"),
        ("rainbow", _RAINBOW, "RecycledRainbow JaxRainbow", "Rainbow"),
        ("atari100k", _RAINBOW, f"RecycledAtari100kRainbow {_100K}", "FullRainbow"),
    ),
    "create_continuous_agent": _table(
        "continuous ",
        ("sac", "sac SAC", "SAC", "ActorCritic"),
        ("ppo", "ppo PPO", "PPO", "PPOActorCritic"),
    ),
}
# These are the values of the Atari 100k lab's flag --agent.
_ALIASES = {"SPR": "spr", **dict.fromkeys(("DER", "DrQ", "DrQ_eps", "OTRainbow"), "atari_100k")}
# Dopamine ignores a binding on any of these that the running agent does not read.
OWNERS = {owner for each in _CREATORS.values() for d in each.values() for owner in d.owners}


def choose(source: Source) -> Dialect:
    source.take("create_agent", "agent_name")  # The other programs' files include plain ones.
    named = [name for name in _CREATORS if source.bound(name, "agent_name")]
    dialect = _by_name(source, named[-1]) if named else _by_classes(source)
    origin = source.take(named[-1], "agent_name") if named else None
    source.put("create_agent.agent_name", dialect.agent, origin)
    return dialect


def _by_name(source: Source, creator: str) -> Dialect:
    dialects, name = _CREATORS[creator], source.value(creator, "agent_name", None, str)
    prefixes = ("dqn", "rainbow", "atari100k") if creator.endswith("recycled") else ("dqn",)
    key = next((prefix for prefix in prefixes if name.startswith(prefix)), _ALIASES.get(name, name))
    if key not in dialects:
        hint = suggest(name, dialects, f"With Dopamine's files it runs: {', '.join(dialects)}.")
        raise source.error(creator, "agent_name", f"dopa_ext lacks the agent '{name}'. {hint}")
    return dialects[key]


def _by_classes(source: Source) -> Dialect:
    """Infers the agent from the classes that are bound, where no binding names it.

    Dopamine 1 and the Atari 100k lab name the agent with a flag.
    """
    bound = {
        b.selector.rpartition(".")[2]: b for b in source.untaken() if b.place.source in source.files
    }
    agents = {owner for owner in bound if owner.endswith("Agent")}
    for owner in sorted(agents - OWNERS):  # It may be meant for an agent that we lack.
        raise bound[owner].place.error(f"dopa_ext lacks Dopamine's {owner}. Use another file.")
    dialects = _CREATORS["create_agent"]
    for dialect in dialects.values():
        if dialect.own in agents and agents <= set(dialect.classes):
            return dialect
    message = f"the files name no agent. Bind create_agent.agent_name: {', '.join(dialects)}."
    raise source.error("create_agent", "agent_name", message)
