"""Dopamine's ReDo (`labs/redo`) in our names."""

from typing import Any, Literal

from dopa_ext.compat import networks
from dopa_ext.compat.dialects import ATARI_100K, Dialect
from dopa_ext.compat.source import Source
from dopa_ext.configuration.statements import Reference
from dopa_ext.core.hyperparameters import Positive

_RECYCLERS = {"neurons": "NeuronRecycler", "weights": "LayerReset", None: "DormancyMonitor"}
_RECYCLERS["neurons_scheduled"] = "NeuronRecyclerScheduled"
_SCHEDULE = {"reset_period": 200_000, "reset_start_step": 0, "reset_end_step": 100_000_000}
_NATURE_LAYERS = 5


def translate(source: Source, dialect: Dialect) -> None:
    owner, target = dialect.own, dialect.target
    is_dqn, is_100k = dialect.agent == "redo", ATARI_100K in dialect.classes
    kinds = Literal["resnet", "nature"] if is_dqn else Literal["nature"]
    resnet = source.value(owner, "network", "resnet" if is_dqn else "nature", kinds) == "resnet"
    if is_100k:  # Its network has no width, and its base reads the number of updates.
        source.drop(source.take(owner, "width"))
    else:
        source.carry(owner, "num_updates_per_train_step", f"{target}.updates_per_period", 1)
    width = 1 if is_100k else source.value(owner, "width", 1, Positive)
    networks.use(source, "ScalableDQNResNet" if resnet else dialect.network, target, width)
    source.require(owner, "weight_decay", 0, "weight decay")
    units = {"training_step": "steps", "update_step": "updates"}
    strategies, unit = Literal["training_step", "update_step"], f"{target}.target_update_unit"
    source.carry(owner, "target_update_strategy", unit, "training_step", strategies, units.get)

    modes = Literal["neurons", "neurons_scheduled", "weights"] | None
    mode = source.value(owner, "reset_mode", None, modes)
    of_units = mode in ("neurons", "neurons_scheduled")
    recycler, origin = _RECYCLERS[mode], source.take(owner, "reset_mode")
    if target == "RecycledDQNAgent":
        source.put(f"{target}.reset_mode", mode, origin)
    else:
        source.put(f"{target}.recycler", Reference(recycler), origin)

    source.put("Adam.count_per_weight", False)  # Optax has one count for all weights.

    classes = [*[recycler] * bool(mode), *["NeuronRecycler"] * of_units, "BaseRecycler"]
    classes = list(dict.fromkeys(classes))

    def reader(parameter: str) -> str:
        """Gives the class whose binding counts. As in gin, a subclass's beats BaseRecycler's."""
        bound = [name for name in classes if source.bound(name, parameter)] or classes[-1:]
        for beaten in bound[1:]:
            source.drop(source.take(beaten, parameter))
        return bound[0]

    def carry(parameter: str, to: str, default: Any, **conversion: Any) -> None:
        source.carry(reader(parameter), parameter, to, default, **conversion)

    source.carry(owner, "batch_size_statistics", "DormancyMonitor.batch_size", 256)
    carry("logging_period", "DormancyMonitor.period", 20_000)
    carry("dead_neurons_threshold", "DormancyMonitor.threshold", 0.0)
    source.require(reader("sub_mean_score"), "sub_mean_score", False, "centred scores")
    for parameter, default in _SCHEDULE.items():
        carry(parameter, f"{recycler if mode else 'NeuronRecycler'}.{parameter}", default)
    first = "reset_start_layer_idx"
    if mode == "weights" and resnet:
        source.require(reader(first), first, 0, "Dopamine's numbering of its ResNet's layers")
        source.put(f"LayerReset.{first}", 0)
    elif mode == "weights":  # Dopamine counts the output layer too.
        carry(first, f"LayerReset.{first}", 0, kind=int, convert=lambda i: i % _NATURE_LAYERS)
    else:
        source.require(reader(first), first, 0, "recycling in only some layers")
    if mode == "neurons":
        carry("dead_neurons_threshold", "NeuronRecycler.dead_neurons_threshold", 0.0)
    elif of_units:
        source.carry(recycler, "score_type", f"{recycler}.score_type", "redo")
        source.carry(recycler, "recycle_rate", f"{recycler}.recycle_rate", 0.3)
    if of_units:
        outgoing, scale = "init_method_outgoing", "incoming_scale"
        source.require(reader(outgoing), outgoing, "zero", "random outgoing weights")
        carry("weight_scaling", f"{recycler}.weight_scaling", False)
        source.put(f"{recycler}.warm_up", False)
        source.require(reader(scale), scale, 1.0, "another norm than the kept units'")
    for binding in source.untaken():  # This drops the bindings of a recycler that is not running.
        name = binding.selector.rpartition(".")[2]
        if name in _RECYCLERS.values() and name not in (*classes, "DormancyMonitor"):
            source.drop(source.take(name, binding.parameter))
