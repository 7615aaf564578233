"""The interface that the Runner needs of an agent, which says nothing of networks."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dopa_ext.agents.bases.reports import Reports
from dopa_ext.core.hyperparameters import Hyperparameters, idle_names
from dopa_ext.core.specs import Arrays, EnvSpec, Transition
from dopa_ext.core.state import State, gather_state, scatter_state
from dopa_ext.envs.goals import Goals
from dopa_ext.envs.spaces import Adapters
from dopa_ext.networks.weights import Variables

# `unused` gives one of these two where the environment or the data set, and no hyperparameter, is
# the cause.
ENVIRONMENT = "environment"
DATASET = "Runner.dataset"


class Setup(NamedTuple):
    """Holds what an agent is told about its run."""

    spec: EnvSpec
    seed: int = 0
    num_envs: int = 1
    precision: str = "float32"
    run_steps: Callable[[], int] = lambda: 1  # Gives a schedule's 'run' its length, in steps.
    adapters: Adapters | None = None  # The environment's own spaces, which only a Runner gives.
    base_dir: Path | None = None
    spare_core: bool = False  # This says whether a second thread would have a core to itself.
    goals: Callable[[], Goals] | None = None  # Gives the training environment's goals, or raises.
    dataset_steps: int | None = None  # A bound on the data set's steps. Nothing else is stored.


class Player(Hyperparameters):
    """A player acts, observes, and offers its state. `Agent` is a player with a Keras network."""

    setup: Setup = dataclasses.field(kw_only=False)

    # The hyperparameters that `evaluate` may bind anew.
    evaluation_parameters: ClassVar[tuple[str, ...]] = ()
    # An agent that cannot pause sets this: phases then finish their episode, and only whole
    # iterations are saved.
    whole_episodes: ClassVar[bool] = False

    def build(self) -> None:
        """Makes what acting needs. `create_agent` calls this method."""
        self.steps = 0
        self.averages = Reports()
        self.parts: dict[str, Any] = {}  # Whatever is put here is checkpointed.
        self.weights = Variables({})  # A checkpoint keeps these in its policy file.
        self.optimizer_scopes: set[str] = set()  # The agent made optimizers in these gin scopes.
        # This holds, by class, the values that the agent chose for hyperparameters left at None.
        self.resolved: dict[type, dict[str, Any]] = {}

    def prepare_training(self, example: Arrays) -> None:
        """Makes what only learning needs. A Runner calls this with one real observation."""

    def parameter_count(self) -> int:
        """Gives the number of the acting network's trainable weights."""
        return 0

    def unused(self) -> dict[str, str | None]:
        """Gives the hyperparameters and configurables without effect, each with the cause."""
        return idle_names(self)

    def first_update_due(self) -> tuple[str, int] | None:
        """Gives the hyperparameter that delays the first update, and the steps until then."""
        return None

    def has_annealed_to_zero(self, first_step: int, last_step: int) -> bool:
        """Says whether a falling learning rate is 0 over all of these steps."""
        return False

    def memory_shortage(self, last_step: int) -> str | None:
        """Gives a message if the memory will run out.

        The Runner asks often during training. Given a message, it saves the run and ends it.
        """
        return None

    def initial_state(self, num_envs: int) -> Arrays:
        """Gives the state that acting carries from step to step.

        Zeroing an environment's rows starts a new episode.
        """
        return {}

    def act(
        self, observation: Arrays, state: Arrays, rng: np.random.Generator, training: bool
    ) -> tuple[np.ndarray, Arrays, Arrays]:
        """Gives actions, the next acting state, and the Transition's extras. It learns nothing."""
        raise NotImplementedError

    def observe(self, transition: Transition) -> None:
        """Takes one training step of every environment, and adds their number to `steps`."""
        raise NotImplementedError

    def watch(self, transition: Transition) -> None:
        """Takes one step of an evaluation. It must not change training."""

    def truncate(self, which: np.ndarray) -> None:
        """Ends these environments' episodes at their last step, since a resume has lost them."""

    def report(self, scalars: Mapping[str, Any]) -> None:
        """Sends each number's mean to metrics.jsonl and TensorBoard."""
        self.averages.record(scalars, self.steps)

    def diagnose(self) -> dict[str, Any]:
        """Gives numbers for the metrics and arrays for histograms, at each iteration's end."""
        return {}

    def get_counts(self) -> dict[str, int]:
        """Gives the counts. A saved policy has them too, since a network may depend on them."""
        return {"steps": self.steps}

    def set_counts(self, state: State) -> None:
        for name in self.get_counts().keys() & state.keys():
            setattr(self, name, state[name])

    def get_state(self) -> State:
        """Gives all of the agent's state except `weights`."""
        return {**self.get_counts(), **gather_state({"averages": self.averages, **self.parts})}

    def set_state(self, state: State) -> None:
        self.set_counts(state)
        scatter_state({"averages": self.averages, **self.parts}, state)
