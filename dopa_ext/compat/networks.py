"""Dopamine's networks as our architectures and initializers."""

import math
import re
from collections.abc import Sequence
from typing import Literal

from dopa_ext.compat.source import CONSTANTS, Source, named
from dopa_ext.configuration import gin_state
from dopa_ext.configuration.statements import Binding, Reference
from dopa_ext.core.hyperparameters import Count, Positive
from dopa_ext.core.limits import Layers, Width
from dopa_ext.networks.architectures import NatureCNN

# Names are compared in lower case and without underscores, which also covers the older ones.
_NATURE = {
    "naturedqn": "glorot",
    "fullrainbow": "glorot",
    "spr": "glorot",
    "parameterizedrainbow": "glorot",
    "jaxdqnnetworkwithrepresentations": "glorot",
    "rainbow": "variance_scaling",
    "quantile": "variance_scaling",
    "implicitquantile": "variance_scaling",
    "fqf": "variance_scaling",
    "ppodiscreteactorcritic": "orthogonal",
}
_MINATAR = {"minatardqn": "glorot", "minatarrainbow": "glorot"}
_MINATAR["minatarquantile"] = "variance_scaling"
_PARAMETERIZED = {"feature_dim": 512, "use_impala_encoder": False, "nn_scale": 1}
_ENCODERS = Literal["IMPALA", "CNN"]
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
            f"dopa_ext lacks the network {name}. Bind one of Dopamine's Nature, Impala, Fourier, "
            "MoE, ClassicControl or Minatar networks or, in a file of your own, a Keras layer.",
        )


def use(
    source: Source, name: str, target: str, width: float = 1, origin: Binding | None = None
) -> bool:
    """Binds our equivalent of the network with this name, and says whether there is one."""
    kind = name.lower().replace("_", "").removesuffix("network")
    if kind in _NATURE:
        architecture, initializer = "NatureCNN", _NATURE[kind]
        _nature(source, [math.ceil(n * width) for n in (32, 64, 64)], math.ceil(512 * width))
        if kind == "parameterizedrainbow":
            for parameter, only in _PARAMETERIZED.items():
                source.require(name, parameter, only, "this network in another size")
        source.put("NatureCNN.padding", "valid" if kind.startswith("ppo") else "same")
    elif kind == "scalabledqnresnet":
        architecture, initializer = "ImpalaCNN", "glorot"
        source.put("ImpalaCNN.stack_sizes", [math.ceil(n * width) for n in (32, 64, 64)])
        source.put("ImpalaCNN.hidden_sizes", [math.ceil(512 * width)])
    elif kind == "impaladqn":
        architecture, initializer = _impala(source, name, 512), "glorot"
    elif kind in ("naturedqnmoe", "impalamoe", "fullrainbowmoe"):
        architecture, initializer = _mixture(source, name), "glorot"
    elif kind == "jaxfourierdqn":
        architecture, initializer = "FourierBasis", "glorot"
        source.carry(name, "fourier_basis_order", "FourierBasis.order", 3)
        for bound in ("min_vals", "max_vals"):
            source.carry(name, bound, f"FourierBasis.{bound}", None)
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


def _nature(source: Source, filters: list[int], units: int) -> str:
    pairs = zip(filters, NatureCNN.convolutions, strict=True)
    source.put("NatureCNN.convolutions", [(count, *layer[1:]) for count, layer in pairs])
    source.put("NatureCNN.hidden_sizes", [units])
    return "NatureCNN"


def _impala(source: Source, owner: str, units: int) -> str:
    scale, encoder = source.value(owner, "nn_scale", 1, Count), "ImpalaEncoder"
    sizes = source.value(encoder, "stack_sizes", (16, 32, 32), Sequence[Width])
    source.put("ImpalaCNN.stack_sizes", [size * scale for size in sizes])
    source.carry(encoder, "num_blocks", "ImpalaCNN.num_blocks", 2)
    source.put("ImpalaCNN.hidden_sizes", [units])
    return "ImpalaCNN"


def _mixture(source: Source, owner: str) -> str:
    kind = source.value(owner, "moe_type", "SOFTMOE", Literal["SOFTMOE", "MOE", "BASELINE"])
    source.require(owner, "routing_type", "PER_PIXEL", "other tokens than an image's positions")
    source.require(owner, "expert_type", "SMALL", "experts that hold the torso")
    units, experts = (
        source.value(owner, name, default, Width)
        for name, default in (("expert_hidden_units", 512), ("num_experts", 8))
    )
    if source.value(owner, "scale_hidden_layer", False, bool) and kind == "BASELINE":
        units *= experts
    if owner == "NatureDQNMoE":
        source.drop(source.take(owner, "nn_scale"))
        torso = _nature(source, [32, 64, 64], units)
    elif owner == "ImpalaMoE" or source.value(owner, "encoder_type", "IMPALA", _ENCODERS) != "CNN":
        torso = _impala(source, owner, units)
    else:
        scale = source.value(owner, "nn_scale", 1, Positive)
        torso = _nature(source, [int(n * scale) for n in (32, 64, 64)], units)
    extra = [512] * source.value(owner, "use_extra_linear_layer", False, bool)
    selected = source.value(owner, "num_selected_experts", 1)
    if kind == "BASELINE":
        source.put(f"{torso}.hidden_sizes", [units, *extra])
        return torso
    source.put("SoftMoE.torso", Reference(torso))
    source.put("SoftMoE.num_experts", experts, source.take(owner, "num_experts"))
    source.put("SoftMoE.num_selected_experts", selected if kind == "MOE" else None)
    source.put("SoftMoE.hidden_sizes", extra)
    return "SoftMoE"
