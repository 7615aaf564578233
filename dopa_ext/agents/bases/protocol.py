"""All that the Runner asks of an agent. It knows nothing of networks."""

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

ENVIRONMENT = "environment"  # In `unused`: no hyperparameter, but the environment, is the cause.
DATASET = "Runner.dataset"  # Or that is.


class Setup(NamedTuple):
    """What an agent is told about its run."""

    spec: EnvSpec
    seed: int = 0
    num_envs: int = 1
    precision: str = "float32"
    run_steps: Callable[[], int] = lambda: 1  # The length of a schedule that lasts the 'run'.
    adapters: Adapters | None = None  # The environment's own spaces. Only a Runner gives these.
    base_dir: Path | None = None
    spare_core: bool = False  # Whether a second thread would have a core to itself.
    goals: Callable[[], Goals] | None = None  # Of the training environment, or a refusal.
    dataset_steps: int | None = None  # At most. With a data set, nothing else is ever stored.


class Player(Hyperparameters):
    """Acts, observes, and offers its state. `Agent` is the kind with a Keras network."""

    setup: Setup = dataclasses.field(kw_only=False)

    # The hyperparameters that `evaluate` may bind anew.
    evaluation_parameters: ClassVar[tuple[str, ...]] = ()
    # For an agent that cannot pause: phases finish their episode, and only iterations are saved.
    whole_episodes: ClassVar[bool] = False

    def build(self) -> None:
        """Makes what acting needs. `create_agent` calls it."""
        self.steps = 0
        self.averages = Reports()
        self.parts: dict[str, Any] = {}  # Whatever is put here is checkpointed.
        self.weights = Variables({})  # A checkpoint keeps these in its policy file.
        self.optimizer_scopes: set[str] = set()  # The gin scopes that it made optimizers in.
        # By class, the values that it chose for the hyperparameters that were left at None.
        self.resolved: dict[type, dict[str, Any]] = {}

    def prepare_training(self, example: Arrays) -> None:
        """Makes what only learning needs. A Runner calls it, with one real observation."""

    def parameter_count(self) -> int:
        """Of the acting network's trainable weights."""
        return 0

    def unused(self) -> dict[str, str | None]:
        """Hyperparameters and configurables without effect, each with the one that causes it."""
        return idle_names(self)

    def first_update_due(self) -> tuple[str, int] | None:
        """The hyperparameter that delays the first update, and the steps that this needs."""
        return None

    def has_annealed_to_zero(self, first_step: int, last_step: int) -> bool:
        """Says whether a falling learning rate is 0 over all of these steps."""
        return False

    def foresee_memory_problem(self, last_step: int) -> str | None:
        """Asked often during training. A message saves the run, and ends it."""
        return None

    def initial_state(self, num_envs: int) -> Arrays:
        """What acting carries from step to step. Zeroing an environment's rows starts anew."""
        return {}

    def act(
        self, observation: Arrays, state: Arrays, rng: np.random.Generator, training: bool
    ) -> tuple[np.ndarray, Arrays, Arrays]:
        """Actions, the next acting state, and extras for the Transition. It learns nothing."""
        raise NotImplementedError

    def observe(self, transition: Transition) -> None:
        """Takes one training step of every environment, and adds their number to `steps`."""
        raise NotImplementedError

    def watch(self, transition: Transition) -> None:
        """Takes one step of an evaluation. It must not change training."""

    def truncate(self, which: np.ndarray) -> None:
        """These environments' episodes were lost in a resume, and end at their last step."""

    def report(self, scalars: Mapping[str, Any]) -> None:
        """Each number's mean reaches metrics.jsonl and TensorBoard."""
        self.averages.record(scalars, self.steps)

    def diagnose(self) -> dict[str, Any]:
        """At each iteration's end: numbers for the metrics, and arrays for histograms."""
        return {}

    def get_counts(self) -> dict[str, int]:
        """A saved policy has these too, since a network's outputs may depend on them."""
        return {"steps": self.steps}

    def set_counts(self, state: State) -> None:
        for name in self.get_counts().keys() & state.keys():
            setattr(self, name, state[name])

    def get_state(self) -> State:
        """Everything but `weights`."""
        return {**self.get_counts(), **gather_state({"averages": self.averages, **self.parts})}

    def set_state(self, state: State) -> None:
        self.set_counts(state)
        scatter_state({"averages": self.averages, **self.parts}, state)
