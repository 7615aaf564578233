"""Dopamine's ReDo (`labs/redo`) in our names."""

from typing import Any, Literal

from dopa_ext.compat.source import Source
from dopa_ext.configuration.statements import Reference
from dopa_ext.core.hyperparameters import Positive

_RECYCLERS = {"neurons": "NeuronRecycler", "weights": "LayerReset", None: "DormancyMonitor"}
_SCHEDULE = {"reset_period": 200_000, "reset_start_step": 0, "reset_end_step": 100_000_000}
_NATURE_LAYERS = 5


def width(source: Source, owner: str) -> float:
    return source.value(owner, "width", 1, Positive)


def translate(source: Source, owner: str, target: str) -> None:
    network = source.value(owner, "network", "resnet" if "DQN" in owner else "nature")
    if network != "nature":
        message = f"dopa_ext lacks the network {network!r}. Bind {owner}.network = 'nature'."
        raise source.error(owner, "network", message)
    source.require(owner, "weight_decay", 0, "weight decay")
    source.carry(owner, "num_updates_per_train_step", f"{target}.updates_per_period", 1)
    units = {"training_step": "steps", "update_step": "updates"}
    strategies, unit = Literal["training_step", "update_step"], f"{target}.target_update_unit"
    source.carry(owner, "target_update_strategy", unit, "training_step", strategies, units.get)

    mode = source.value(owner, "reset_mode", None, Literal["neurons", "weights"] | None)
    recycler, origin = _RECYCLERS[mode], source.take(owner, "reset_mode")
    if target == "RecycledDQNAgent":
        source.put(f"{target}.reset_mode", mode, origin)
    else:
        source.put(f"{target}.recycler", Reference(recycler), origin)

    def reader(parameter: str) -> str:
        """As in gin, a subclass's binding beats BaseRecycler's, whichever comes last."""
        if mode and source.bound(recycler, parameter):
            source.drop(source.take("BaseRecycler", parameter))
            return recycler
        return "BaseRecycler"

    def carry(parameter: str, to: str, default: Any, **conversion: Any) -> None:
        source.carry(reader(parameter), parameter, to, default, **conversion)

    source.carry(owner, "batch_size_statistics", "DormancyMonitor.batch_size", 256)
    carry("logging_period", "DormancyMonitor.period", 20_000)
    carry("dead_neurons_threshold", "DormancyMonitor.threshold", 0.0)
    source.require(reader("sub_mean_score"), "sub_mean_score", False, "centred scores")
    for parameter, default in _SCHEDULE.items():
        carry(parameter, f"{recycler if mode else 'NeuronRecycler'}.{parameter}", default)
    first = "reset_start_layer_idx"
    if mode == "weights":  # Dopamine counts the output layer too.
        carry(first, f"LayerReset.{first}", 0, kind=int, convert=lambda i: i % _NATURE_LAYERS)
    else:
        source.require(reader(first), first, 0, "recycling in only some layers")
    if mode == "neurons":
        carry("dead_neurons_threshold", "NeuronRecycler.dead_neurons_threshold", 0.0)
        source.require(recycler, "init_method_outgoing", "zero", "random outgoing weights")
        source.carry(recycler, "weight_scaling", "NeuronRecycler.weight_scaling", False)
        source.require(recycler, "incoming_scale", 1.0, "another norm than the kept units'")
    for binding in source.untaken():  # Those of a recycler that is not running.
        name = binding.selector.rpartition(".")[2]
        if name in ("NeuronRecycler", "LayerReset") and name != recycler:
            source.drop(source.take(name, binding.parameter))
