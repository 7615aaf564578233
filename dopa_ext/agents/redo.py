"""ReDo: Sokar et al. (2023), "The dormant neuron phenomenon in deep reinforcement learning".

The recycling is in optim/recycling.py. Any replay agent takes it through `recycler`.
"""

from typing import Any, Literal

from dopa_ext.agents.dqn import DQNAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.optim.recycling import DormancyMonitor, LayerReset, NeuronRecycler
from dopa_ext.optim.scheduled_recycling import NeuronRecyclerScheduled

_RECYCLERS = {"neurons": NeuronRecycler, "weights": LayerReset, None: DormancyMonitor}
_RECYCLERS["neurons_scheduled"] = NeuronRecyclerScheduled


@register_agent("redo")
class RecycledDQNAgent(DQNAgent):
    """DQN that recycles unless told otherwise. A subclass may override what DQN's may."""

    # What to draw anew. None only measures; 'auto' is the bound `recycler`, or else 'neurons'.
    reset_mode: Literal["auto", "neurons", "neurons_scheduled", "weights"] | None = "auto"

    def create_recycler(self) -> Any:
        if self.reset_mode == "auto" and self.recycler is None:
            self.reset_mode = "neurons"
        if self.reset_mode == "auto":
            return super().create_recycler()
        return _RECYCLERS[self.reset_mode]()

    def unused(self) -> dict[str, str | None]:
        recyclers = ["recycler", "NeuronRecycler", "NeuronRecyclerScheduled", "LayerReset"]
        idle = [] if self.reset_mode == "auto" else recyclers
        return {**super().unused(), **dict.fromkeys(idle, "reset_mode")}
