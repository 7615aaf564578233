"""ReDo: Sokar et al. (2023), "The dormant neuron phenomenon in deep reinforcement learning".

The recycling is in optim/recycling.py. Any replay agent takes it through `recycler`.
"""

from typing import Any, Literal

from dopa_ext.agents.dqn import DQNAgent
from dopa_ext.agents.registry import register_agent
from dopa_ext.optim.recycling import DormancyMonitor, LayerReset, NeuronRecycler

_RECYCLERS = {"neurons": NeuronRecycler, "weights": LayerReset, None: DormancyMonitor}


@register_agent("redo")
class RecycledDQNAgent(DQNAgent):
    reset_mode: Literal["neurons", "weights"] | None = "neurons"  # None only measures.

    def create_recycler(self) -> Any:
        return _RECYCLERS[self.reset_mode]()

    def unused(self) -> dict[str, str | None]:
        by_mode = dict.fromkeys(["recycler", "NeuronRecycler", "LayerReset"], "reset_mode")
        return {**super().unused(), **by_mode}
