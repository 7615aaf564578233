"""The base of every agent: hyperparameters, an acting network, compiled functions and learners."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import gin
import numpy as np

from dopa_ext.agents.bases.functions import Function, Functions
from dopa_ext.agents.bases.plasticity import Plasticity
from dopa_ext.agents.bases.protocol import Player
from dopa_ext.agents.bases.saving import check_tracked, unsaved_parts
from dopa_ext.agents.bases.scheduled import ScheduledAttribute, Schedules, schedulable
from dopa_ext.compute import context, weight_cache
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.context import EVALUATING, Mode
from dopa_ext.compute.dispatch import Workload
from dopa_ext.compute.noise import seeded_building
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.frames import push_frames, stacked_parts
from dopa_ext.core.hyperparameters import (
    Idle,
    NonNegative,
    Positive,
    Proportion,
    freeze,
    thaw,
)
from dopa_ext.core.limits import StackSize
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import LEGAL, MEMORY, Arrays, PartSpec, zeros
from dopa_ext.networks.architectures import fitting_architecture
from dopa_ext.networks.builder import Builder, InitializerName
from dopa_ext.networks.network import Network, Observation, Wrapper
from dopa_ext.networks.torso import Torso
from dopa_ext.networks.weights import Variables, named_variables
from dopa_ext.optim.keras_learner import KerasLearner
from dopa_ext.optim.learner import Learner
from dopa_ext.optim.optimizers import Adam, FirstOrder, Optimizer
from dopa_ext.optim.recycling import LayerReset, UnitRecycler

# An agent that writes its whole `observe` itself has no code that would run a recycler.
_WITH_A_BASES_STEP = Idle(None, lambda agent: not hasattr(agent, "probe_sample"))


@gin.configurable
class Agent(Player):
    """This base has a Keras network. Its annotated class attributes are hyperparameters.

    A subclass supplies `create_network`, `build_training`, `choose`, `greedy` and `observe`.
    """

    gamma: Proportion = 0.99  # The discount of the next step's value.
    stack_size: StackSize = 1  # How many of the latest observations the network sees.
    # The network's torso. None picks one that suits the observations.
    network: Callable[[], Any] | None = None
    initializer: InitializerName = "glorot"  # How the shipped layers' first weights are drawn.
    optimizer: Callable[[], Any] = Adam  # The update rule: one of ours, or any of Keras's.
    max_grad_norm: Positive | None = None  # Clips each optimizer's gradients to this global norm.
    # Weighs the weights' squared distance from their first values in the loss (Kumar et al., 2023).
    l2_init: NonNegative = 0.0
    # Restores plasticity: @NeuronRecycler, @ShrinkAndPerturb or @LayerReset. @DormancyMonitor only
    # measures.
    recycler: Annotated[Callable[[], Any] | None, _WITH_A_BASES_STEP] = None

    _steps = _updates = 0
    _recycler = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for field in schedulable(cls):
            setattr(cls, field.name, ScheduledAttribute(field.name, field.default))

    def __post_init__(self) -> None:
        self._schedules = Schedules(self.setup.run_steps)
        super().__post_init__()

    @property
    def steps(self) -> Any:
        """Counts the steps in all environments, as an int, or a tensor in a compiled function."""
        inside = context.current()
        return self._steps if inside is None else inside.counts.steps

    @steps.setter
    def steps(self, count: int) -> None:
        self._steps = count

    @property
    def updates(self) -> Any:
        """Counts the updates, as an int, or as a tensor in a compiled function."""
        inside = context.current()
        return self._updates if inside is None else inside.counts.updates

    @updates.setter
    def updates(self, count: int) -> None:
        self._updates = count

    # Building.

    def build(self) -> None:
        super().build()
        self._schedules.add_bound(self)
        self.actions = self.setup.spec.action
        self.inputs = stacked_parts(self.setup.spec.observation, self.stack_size)
        self.network = self.network or fitting_architecture(self.inputs)
        self.learners: list[Learner] = []
        self.plasticity: Plasticity | None = None
        self.model = self.build_network(self.create_network)
        self.weights = Variables(named_variables(self.model))
        weight_cache.watch(self.weights.variables.values())
        self._functions = Functions(self, self._schedules, self.workload())
        self.parts["functions"] = self._functions
        self.compiled_greedy = self.compile(self.greedy)

    def create_network(self, builder: Builder) -> keras.Layer:
        """Gives the acting network. Calling it on an observation must create all its weights."""
        raise NotImplementedError

    def prepare_training(self, example: Arrays) -> None:
        thaw(self)  # `build_training` is the second half of the build.
        with seeded_building(derive_seed(self.setup.seed, "training")):
            self.build_training(example)
        if self._recycler is not None:
            self.plasticity = self.parts["plasticity"] = Plasticity(self, self._recycler)
        freeze(self)
        self.parts.update(unsaved_parts(self, self.learners))

    def build_training(self, example: Arrays) -> None:
        """Makes what only learning needs. `example` is one real observation.

        The networks, variables and NumPy generators that this method keeps as attributes are
        checkpointed.
        """

    def new_network(self, name: str, network: Callable[[], Any]) -> keras.Layer:
        """Gives another network, from an observation to [batch, features], seeded by `name`.

        `network` is what `<Agent>.network` takes, such as a function that makes a Keras layer.
        """
        return self.build_network(lambda builder: Torso(builder.with_network(network), f"{name}_"))

    def build_network(
        self, create: Callable[[Builder], keras.Layer], *more: tf.Tensor, target: bool = False
    ) -> keras.Layer:
        """Makes a network, and creates its weights by calling it on an observation and `more`.

        With `target`, a call of the network has `training=False` by default.
        """
        builder = self.builder()
        state = tf.nest.map_structure(tf.constant, self.initial_state(1))
        with seeded_building(builder.seed):
            layer = create(builder)
            network = layer if isinstance(layer, Network) else Wrapper(layer)
            network.is_target = target
            with tf.GradientTape() as tape:
                network({**builder.example(), **state}, *more)
        check_tracked(network, tape.watched_variables())
        return network

    def builder(self) -> Builder:
        seed = derive_seed(self.setup.seed, "weights")
        assert self.network is not None
        return Builder(self.inputs, self.network, self.initializer, seed, self.setup.precision)

    def new_learner(self, name: str, network: keras.Layer) -> Learner:
        """Gives a learner that trains `network` with the agent's optimizer.

        Gin can bind this learner's settings apart, as in `name/Adam.learning_rate`.
        """
        return self.add_learner(name, [network], self.new_rule(name, self.optimizer))

    def new_rule(self, scope: str, optimizer: Callable[..., Optimizer], **settings: Any) -> Any:
        self.optimizer_scopes.add(scope)
        with gin.config_scope(scope) if scope.isidentifier() else contextlib.nullcontext():
            try:
                return optimizer(**settings)
            except (TypeError, ValueError) as error:
                if not (isinstance(optimizer, type) and issubclass(optimizer, keras.Optimizer)):
                    raise
                problem = str(error).partition("\n")[0]
                raise ConfigError(f"keras.optimizers.{optimizer.__name__}: {problem}") from None

    def add_learner(self, name: str, layers: list[keras.Layer], rule: Any) -> Learner:
        if isinstance(rule, FirstOrder):
            forgets = isinstance(self._recycler, UnitRecycler | LayerReset)
            self.resolved.setdefault(type(rule), {}).update(rule.resolve(forgets))
        elif not isinstance(rule, keras.Optimizer):
            raise ConfigError(
                f"{type(self).__name__} cannot train with {type(rule).__name__}. Bind optimizer = "
                "@Adam, @RMSProp, @SGD, or one of Keras's, such as @keras.optimizers.Lion."
            )
        kind = Learner if isinstance(rule, FirstOrder) else KerasLearner
        learner = kind(layers, rule, self.max_grad_norm, self.l2_init)
        if not learner.variables:
            raise ConfigError(
                f"The network of the learner '{name}' has no weights to train. Make it with "
                "self.new_network, or call it once first."
            )
        self._keep_learner(name, learner)
        return learner

    def _keep_learner(self, name: str, learner: Learner) -> None:
        """Checkpoints the learner, and gives it the schedule of its learning rate."""
        self.parts[name] = learner
        self.learners.append(learner)
        self._schedules.add_rate(name, learner, self)

    def has_annealed_to_zero(self, first_step: int, last_step: int) -> bool:
        """Says whether the learning rate is 0 over all of these steps.

        Only the acting network's main learner counts, since a user may mean to freeze the others.
        """
        acting = set(map(id, self.weights.variables.values()))
        shares = {
            name: len(acting.intersection(map(id, part.variables.values())))
            for name, part in self.parts.items()
            if isinstance(part, Learner)
        }
        if not any(shares.values()):
            return False
        name = max(shares, key=shares.__getitem__)
        return self._schedules.rate_is_zero(name, self.parts[name], first_step, last_step)

    def parameter_count(self) -> int:
        return sum(math.prod(weight.shape) for weight in self.model.trainable_weights)

    def recycled_networks(self) -> list[keras.Layer]:
        """Gives the networks that the recycler measures and changes."""
        return [self.model]

    def probe(self, inputs: Observation, actions: tf.Tensor) -> Any:
        """Calls each of `recycled_networks` once, and gives all their outputs."""
        return self.model(inputs)

    # Compiling.

    def workload(self) -> Workload:
        return Workload.of(self.inputs.values(), self.weights.variables.values())

    def compile(
        self, function: Callable[..., Any], mode: Mode = EVALUATING, stream: str = "draws"
    ) -> Function:
        """Gives a compiled form of `function`, from arrays to arrays.

        Inside the function, `steps` and `updates` are tensors, and `report` and `dopa_ext.random`
        work.
        """
        return Function(self._functions, function, mode, stream)

    def report(self, scalars: Mapping[str, Any]) -> None:
        """Sends each number's mean to metrics.jsonl and TensorBoard, from inside a loss too."""
        if (inside := context.current()) is None:
            super().report(scalars)
            return
        for name, value in scalars.items():
            tensor = tf.cast(value, tf.float32)
            if tensor.shape.num_elements() != 1:
                raise ValueError(
                    f"self.report takes one number for '{name}', and got the shape {tensor.shape}. "
                    "Report its tf.reduce_mean."
                )
            inside.reports.setdefault(name, []).append(tf.reshape(tensor, []))

    def standalone(self) -> contextlib.AbstractContextManager[Any]:
        """Gives a context in which to call `greedy`, for a graph that runs without this agent."""
        counts = tf.nest.map_structure(tf.constant, self._functions.counts(EVALUATING, 0))
        return self._functions.inside(counts, EVALUATING, "draws")

    # Acting.

    def memory_size(self) -> int:
        return 0

    def initial_state(self, num_envs: int) -> Arrays:
        """Gives empty frame stacks and a memory of zeros, where the agent has them."""
        parts = {n: p for n, p in self.inputs.items() if self.stack_size > 1 and n != LEGAL}
        if size := self.memory_size():
            parts[MEMORY] = PartSpec((size,), "float32")
        return zeros(parts, num_envs)

    def example_inputs(self, count: int) -> Arrays:
        """Gives `count` rows of zeros for every input of the network."""
        return {**zeros(self.inputs, count), **self.initial_state(count)}

    def network_input(self, observation: Arrays, state: Arrays) -> Arrays:
        return {**state, **push_frames(state, observation)} if state else observation

    def act(
        self, observation: Arrays, state: Arrays, rng: np.random.Generator, training: bool
    ) -> tuple[np.ndarray, Arrays, Arrays]:
        inputs = self.network_input(observation, state)
        self._functions.evaluating = not training
        outputs = self.choose(inputs, rng, training)
        self._functions.evaluating = False
        actions = outputs.pop("action")
        next_state = {name: outputs.pop(name, inputs[name]) for name in state}
        return actions, next_state, {**inputs, **outputs}

    def choose(self, inputs: Arrays, rng: np.random.Generator, training: bool) -> Arrays:
        """Gives 'action', any extras, and the parts of the acting state that have changed."""
        raise NotImplementedError

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        """Gives the 'action' without exploration, and a recurrent agent's next MEMORY."""
        raise NotImplementedError

    def action_values(self, observation: Observation) -> tf.Tensor:
        """Gives the value of each action, as [batch, actions]."""
        raise TypeError(f"{type(self).__name__} has no action values.")

    def quantiles(self, observation: Observation) -> tuple[tf.Tensor, tf.Tensor]:
        """Gives taus [batch, n], and the return's quantiles at those taus [batch, actions, n]."""
        raise TypeError(f"{type(self).__name__} learns no distribution of returns.")

    def diagnose(self) -> dict[str, Any]:
        values = {name: self._schedules.value(name, self.steps) for name in self._schedules.entries}
        return values | (self.plasticity.diagnose() if self.plasticity else {})

    def get_counts(self) -> dict[str, int]:
        return {**super().get_counts(), "updates": self._updates}
