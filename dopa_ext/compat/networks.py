"""Dopamine's networks as our architectures and initializers."""

import math
import re

from dopa_ext.compat.source import CONSTANTS, Source, named
from dopa_ext.configuration import gin_state
from dopa_ext.configuration.statements import Binding, Reference
from dopa_ext.core.limits import Layers, Width
from dopa_ext.networks.architectures import NatureCNN

# Names are compared in lower case and without underscores, which also covers the older ones.
_NATURE = {
    "naturedqn": "glorot",
    "fullrainbow": "glorot",
    "rainbow": "variance_scaling",
    "quantile": "variance_scaling",
    "implicitquantile": "variance_scaling",
    "fqf": "variance_scaling",
    "ppodiscreteactorcritic": "orthogonal",
}
_MINATAR = {"minatardqn": "glorot", "minatarrainbow": "glorot"}
_MINATAR["minatarquantile"] = "variance_scaling"
_CLASSIC = re.compile(r"(classiccontrol|cartpole|acrobot|mountaincar|lunarlander)(?:dqn|rainbow)")


def translate(source: Source, owner: str, default: str, target: str) -> None:
    chosen = source.take(owner, "network")
    name = str(named(chosen.value)) if chosen else default
    if use(source, name, target, origin=chosen):
        return
    if chosen and chosen.place.source not in source.files and gin_state.matching(name):
        source.put(f"{target}.network", chosen.value, chosen)
    else:
        raise source.error(
            owner,
            "network",
            f"dopa_ext lacks the network {name}. Bind one of Dopamine's Nature, ClassicControl "
            "or Minatar networks or, in a file of your own, a Keras layer.",
        )


def use(
    source: Source, name: str, target: str, width: float = 1, origin: Binding | None = None
) -> bool:
    """Binds the equal of the network with this name, if there is one."""
    kind = name.lower().replace("_", "").removesuffix("network")
    if kind in _NATURE:
        architecture, initializer = "NatureCNN", _NATURE[kind]
        layers = [(math.ceil(filters * width), *rest) for filters, *rest in NatureCNN.convolutions]
        source.put("NatureCNN.convolutions", layers)
        source.put("NatureCNN.hidden_sizes", [math.ceil(512 * width)])
        source.put("NatureCNN.padding", "valid" if kind.startswith("ppo") else "same")
    elif kind in _MINATAR:
        architecture, initializer = "SmallCNN", _MINATAR[kind]
        source.put("SmallCNN.hidden_sizes", [])
    elif match := _CLASSIC.fullmatch(kind):
        architecture, initializer = "MLP", "glorot"
        layers_of = source.value(name, "num_layers", 2, Layers)
        source.carry(
            name, "hidden_units", "MLP.hidden_sizes", 512, Width, lambda n: [n] * layers_of
        )
        for bound in ("min_vals", "max_vals"):
            source.carry(name, bound, f"MLP.{bound}", CONSTANTS.get(f"{match[1]}_{bound}".upper()))
    else:
        return False
    source.put(f"{target}.network", Reference(architecture), origin)
    source.put(f"{target}.initializer", initializer)
    return True
