"""What every agent is: hyperparameters, an acting network, and state for checkpoints."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import gin
import numpy as np

from dopa_ext.compute import noise
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.compiled import Compiled, Shapes
from dopa_ext.core.averages import Averages
from dopa_ext.core.errors import ConfigError, RunError
from dopa_ext.core.frames import push_frames, stacked_parts
from dopa_ext.core.hyperparameters import Count, Hyperparameters, Positive, Proportion
from dopa_ext.core.schedules import Duration
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import LEGAL, MEMORY, Arrays, EnvSpec, PartSpec, Transition, zeros
from dopa_ext.core.state import State, gather_state, scatter_state
from dopa_ext.envs.spaces import Adapters
from dopa_ext.networks.architectures import fitting_architecture
from dopa_ext.networks.builder import Builder, InitializerName
from dopa_ext.networks.torso import Observation
from dopa_ext.networks.weights import Variables, named_variables
from dopa_ext.optim.learner import Learner
from dopa_ext.optim.optimizers import Adam, FirstOrder, Optimizer

_MAX_PIXELS_FOR_XLA = 32 * 32  # On a CPU, oneDNN beats XLA on larger convolutions.


class Setup(NamedTuple):
    """What an agent is told about its run."""

    spec: EnvSpec
    seed: int = 0
    num_envs: int = 1
    precision: str = "float32"
    run_steps: Callable[[], int] = lambda: 1  # The length of a schedule that lasts the 'run'.
    adapters: Adapters | None = None  # The environment's own spaces. Only a Runner gives these.
    base_dir: Path | None = None


@gin.configurable
class Agent(Hyperparameters):
    """Annotated class attributes are hyperparameters, which gin can bind."""

    setup: Setup = dataclasses.field(kw_only=False)
    gamma: Proportion = 0.99
    stack_size: Count = 1
    network: Callable[[], Any] | None = None  # None picks one that fits the observations.
    initializer: InitializerName = "glorot"
    optimizer: Callable[[], Optimizer] = Adam
    max_grad_norm: Positive | None = None

    # The hyperparameters that `evaluate` may bind anew.
    evaluation_parameters: ClassVar[tuple[str, ...]] = ()
    # For an agent that cannot pause: phases finish their episode, and only iterations are saved.
    whole_episodes: ClassVar[bool] = False

    # Building. `create_agent` calls `build`; a Runner then calls `build_training`.

    def build(self) -> None:
        self.actions = self.setup.spec.action
        self.inputs = stacked_parts(self.setup.spec.observation, self.stack_size)
        self.architecture = self.network or fitting_architecture(self.inputs)
        self.steps = 0
        self.averages = Averages()  # Whatever is added here is reported as a metric.
        self.learners: list[Learner] = []
        self.parts: dict[str, Any] = {}  # Whatever is put here is checkpointed.
        self.model = self.new_network()
        self.weights = Variables(named_variables(self.model))
        self.compiled_greedy = self.compile(self.greedy)

    def build_training(self, example: Arrays) -> None:
        """Makes what only learning needs. `example` is one real observation."""

    def create_network(self, builder: Builder) -> keras.Layer:
        """The acting network. Calling it on an input must create all its weights."""
        raise NotImplementedError

    def new_network(self) -> keras.Layer:
        network = self.create_network(self.builder())
        network({**self.builder().example(), **self.initial_state(1)})
        return network

    def builder(self) -> Builder:
        seed = derive_seed(self.setup.seed, "weights")
        return Builder(self.inputs, self.architecture, self.initializer, seed, self.setup.precision)

    def new_learner(self, name: str, network: keras.Layer, **optimizer: Any) -> Learner:
        """A learner for `network`. `optimizer` overrides this agent's: `rule` is another one."""
        rule = optimizer.pop("rule", self.optimizer)(**optimizer)
        if isinstance(rule, Optimizer) and (rule.decay_steps, rule.decay_unit) == (
            "run",
            "updates",
        ):
            raise ConfigError("decay_steps = 'run' counts steps. Bind decay_unit = 'steps'.")
        learner = self.parts[name] = self.create_learner(network, rule)
        self.learners.append(learner)
        return learner

    def create_learner(self, network: keras.Layer, rule: Any) -> Learner:
        if not isinstance(rule, FirstOrder):
            raise ConfigError(
                f"{type(self).__name__} cannot train with {type(rule).__name__}. "
                "Bind optimizer = @Adam, @RMSProp or @SGD."
            )
        variables = named_variables(network, trainable_only=True)
        return Learner(variables, rule, self.max_grad_norm, self.duration(rule.decay_steps))

    def compile(self, function: Callable[..., Any]) -> Compiled:
        return Compiled(function, lambda shapes: self.on_gpu() or self.wants_xla(shapes))

    def on_gpu(self) -> bool:
        return any("GPU" in weight.device for weight in self.weights.variables.values())

    def compile_with_noise(self, function: Callable[..., Any], stream: str) -> Compiled:
        """The result takes one more argument: a counter, which picks the function's draws."""
        seed = derive_seed(self.setup.seed, stream)

        def seeded(*arguments: Any) -> Any:
            with noise.seeded(seed, arguments[-1]):
                return function(*arguments[:-1])

        return self.compile(seeded)

    def wants_xla(self, shapes: Shapes) -> bool:
        """Whether XLA is the faster way on a CPU, for arguments of these shapes."""
        pixels = max(math.prod(part.shape[:-1]) for part in self.inputs.values())
        # On AVX2 processors, oneDNN takes a hundred times longer for a batch of one picture.
        pictures = {math.prod(shape[:-3]) for shape in shapes if len(shape) > 3}
        return pixels <= _MAX_PIXELS_FOR_XLA or pictures == {1}

    def duration(self, steps: Duration) -> int | None:
        return self.setup.run_steps() if steps == "run" else steps

    def unused(self) -> dict[str, str | None]:
        """Hyperparameters and configurables without effect, each with the one that causes it."""
        return {}

    # Acting.

    def memory_size(self) -> int:
        return 0

    def initial_state(self, num_envs: int) -> Arrays:
        """Frame stacks and memory. Zeroing an environment's rows starts a new episode."""
        parts = {n: p for n, p in self.inputs.items() if self.stack_size > 1 and n != LEGAL}
        if size := self.memory_size():
            parts[MEMORY] = PartSpec((size,), "float32")
        return zeros(parts, num_envs)

    def network_input(self, observation: Arrays, state: Arrays) -> Arrays:
        return {**state, **push_frames(state, observation)} if state else observation

    def act(
        self, observation: Arrays, state: Arrays, rng: np.random.Generator, training: bool
    ) -> tuple[np.ndarray, Arrays, Arrays]:
        """Actions, the next acting state, and extras for the Transition. It learns nothing."""
        inputs = self.network_input(observation, state)
        outputs = self.choose(inputs, rng, training)
        actions = outputs.pop("action")
        next_state = {name: outputs.pop(name, inputs[name]) for name in state}
        return actions, next_state, {**inputs, **outputs}

    def choose(self, inputs: Arrays, rng: np.random.Generator, training: bool) -> Arrays:
        """'action', any extras, and the parts of the acting state that it changed."""
        raise NotImplementedError

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        """'action' without exploration or noise, and a recurrent agent's next MEMORY."""
        raise NotImplementedError

    def action_values(self, inputs: Observation) -> tf.Tensor:
        """[batch, actions]."""
        raise TypeError(f"{type(self).__name__} has no action values.")

    def quantiles(self, inputs: Observation) -> tuple[tf.Tensor, tf.Tensor]:
        """Fractions [batch, n], and the return's quantiles at them [batch, actions, n]."""
        raise TypeError(f"{type(self).__name__} learns no distribution of returns.")

    # Learning.

    def observe(self, transition: Transition) -> None:
        """Takes one training step of every environment, and adds their number to `steps`."""
        raise NotImplementedError

    def watch(self, transition: Transition) -> None:
        """Takes one step of an evaluation. It must not change training."""

    def truncate(self, which: np.ndarray) -> None:
        """These environments' episodes were lost in a resume, and end at their last step."""

    def report(self, scalars: Mapping[str, Any]) -> None:
        for name, value in scalars.items():
            if not math.isfinite(value):
                raise RunError(
                    f"The {name.replace('_', ' ')} is {'NaN' if math.isnan(value) else 'infinite'} "
                    f"at step {self.steps}. Lower the learning rate, set max_grad_norm, or scale "
                    "the rewards and observations down."
                )
        self.averages.add(scalars)

    def diagnose(self) -> dict[str, Any]:
        """At each iteration's end: numbers for the metrics, arrays for histograms."""
        return {}

    def get_state(self) -> State:
        """Everything but `weights`, which a checkpoint keeps in its policy file."""
        return {"steps": self.steps, **gather_state({"averages": self.averages, **self.parts})}

    def set_state(self, state: State) -> None:
        self.steps = state["steps"]
        scatter_state({"averages": self.averages, **self.parts}, state)
