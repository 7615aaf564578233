"""ReDo: Sokar et al. (2023), "The dormant neuron phenomenon in deep reinforcement learning".

The recycling is in optim/recycling.py. Any agent takes it through `recycler`.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from dopa_ext.agents.dqn import DQNAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.core.hyperparameters import Selects, only_with
from dopa_ext.optim.measures import DormancyMonitor
from dopa_ext.optim.recycling import LayerReset, NeuronRecycler
from dopa_ext.optim.scheduled_recycling import NeuronRecyclerScheduled

_RECYCLERS = {"neurons": NeuronRecycler, "weights": LayerReset, None: DormancyMonitor}
_RECYCLERS["neurons_scheduled"] = NeuronRecyclerScheduled


@register_agent("redo")
class RecycledDQNAgent(DQNAgent):
    """ReDo is DQN that recycles its dormant neurons, unless `reset_mode` says otherwise.

    A subclass may override every method that a subclass of `DQNAgent` may.
    """

    # Which weights are reinitialised. None only measures dormancy. 'auto' takes the bound
    # `recycler`, or else 'neurons'.
    reset_mode: Annotated[
        Literal["auto", "neurons", "neurons_scheduled", "weights"] | None,
        Selects(("NeuronRecycler", "NeuronRecyclerScheduled", "LayerReset")),
    ] = "auto"
    # A recycler's class, such as your own. `reset_mode` is a short name for one of ours.
    recycler: Annotated[Callable[[], Any] | None, only_with("reset_mode", "auto")] = None

    def build(self) -> None:
        if self.reset_mode == "auto" and self.recycler is None:
            self.reset_mode = "neurons"
        if self.reset_mode != "auto":
            self.recycler = _RECYCLERS[self.reset_mode]
        super().build()
