"""What every agent is: hyperparameters, an acting network, compiled functions and learners."""

import contextlib
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import gin
import numpy as np

from dopa_ext.agents.bases.functions import Function, Functions
from dopa_ext.agents.bases.protocol import Player
from dopa_ext.agents.bases.saving import unsaved_parts
from dopa_ext.agents.bases.scheduled import Schedules
from dopa_ext.compute import weight_cache
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.dispatch import Workload
from dopa_ext.compute.noise import seeded_building
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.frames import push_frames, stacked_parts
from dopa_ext.core.gin_names import restore_signatures
from dopa_ext.core.hyperparameters import Positive, Proportion
from dopa_ext.core.limits import StackSize
from dopa_ext.core.schedules import Duration
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import LEGAL, MEMORY, Arrays, PartSpec, zeros
from dopa_ext.networks.architectures import fitting_architecture
from dopa_ext.networks.builder import Builder, InitializerName
from dopa_ext.networks.network import EVALUATING, Mode, Observation, adopt
from dopa_ext.networks.torso import Torso
from dopa_ext.networks.weights import Variables, named_variables
from dopa_ext.optim.learner import Learner
from dopa_ext.optim.optimizers import Adam, FirstOrder, Optimizer


@gin.configurable
class Agent(Player):
    """An agent with a Keras network. Its annotated class attributes are hyperparameters.

    A subclass supplies `create_network`, `build_training`, `choose`, `greedy` and `observe`.
    """

    gamma: Proportion = 0.99  # The discount of the next step's value.
    stack_size: StackSize = 1  # How many of the latest observations the network sees.
    network: Callable[[], Any] | None = None  # The torso. None picks one for the observations.
    initializer: InitializerName = "glorot"  # How the shipped layers' first weights are drawn.
    optimizer: Callable[[], Optimizer] = Adam  # The update rule.
    max_grad_norm: Positive | None = None  # Clips each optimizer's gradients to this global norm.

    updates = 0

    # Building.

    def build(self) -> None:
        super().build()
        restore_signatures()
        self._schedules = Schedules(self)
        self.actions = self.setup.spec.action
        self.inputs = stacked_parts(self.setup.spec.observation, self.stack_size)
        self.architecture = self.network or fitting_architecture(self.inputs)
        self.learners: list[Learner] = []
        self._functions = self.parts["functions"] = Functions(self, self._schedules)
        self.averages.catch_up = self._functions.catch_up
        self.model = self.build_network(self.create_network)
        self.weights = Variables(named_variables(self.model))
        self._functions.workload = self.workload()
        weight_cache.watch(self.weights.variables.values())
        self.compiled_greedy = self.compile(self.greedy)

    def create_network(self, builder: Builder) -> keras.Layer:
        """The acting network. Calling it on an observation must create all its weights."""
        raise NotImplementedError

    def prepare_training(self, example: Arrays) -> None:
        with seeded_building(derive_seed(self.setup.seed, "training")):
            self.build_training(example)
        self._functions.counts_updates &= isinstance(self.updates, int | np.integer)
        self.parts.update(unsaved_parts(self, self.learners))

    def build_training(self, example: Arrays) -> None:
        """Makes what only learning needs. `example` is one real observation.

        Networks, variables and NumPy generators that it keeps as attributes are checkpointed.
        """

    def new_network(self, name: str, network: Callable[[], Any]) -> keras.Layer:
        """One more network, from an observation to [batch, features], seeded by its `name`.

        `network` is what `<Agent>.network` takes, such as a function that makes a Keras layer.
        """
        return self.build_network(lambda builder: Torso(builder.with_network(network), f"{name}_"))

    def build_network(
        self, create: Callable[[Builder], keras.Layer], *more: tf.Tensor, target: bool = False
    ) -> keras.Layer:
        """Creates its weights by a call on an observation and `more`. A target never trains."""
        functions, builder = self._functions, self.builder()

        def default_mode() -> Mode:
            return functions.mode._replace(training=False) if target else functions.mode

        state = tf.nest.map_structure(tf.constant, self.initial_state(1))
        with seeded_building(builder.seed):
            network = adopt(create(builder), default_mode)
            with tf.GradientTape() as tape:
                network({**builder.example(), **state}, *more)
            adopt(network, default_mode)  # Again, for layers that made others as they were built.
        known = {id(weight.value) for weight in network.weights}
        if lost := [v.name for v in tape.watched_variables() if id(v) not in known]:
            logging.warning(
                f"The network uses the variable '{lost[0]}', which is not among its weights, so it "
                "is neither trained nor saved. Make it with add_weight, in a layer that the "
                "network holds as an attribute."
            )
        return network

    def builder(self) -> Builder:
        seed = derive_seed(self.setup.seed, "weights")
        return Builder(self.inputs, self.architecture, self.initializer, seed, self.setup.precision)

    def new_learner(self, name: str, network: keras.Layer) -> Learner:
        """An optimizer for `network`, which gin can bind apart as in `name/Adam.learning_rate`."""
        return self.add_learner(name, [network], self.new_rule(name, self.optimizer))

    def new_rule(self, scope: str, optimizer: Callable[..., Optimizer], **settings: Any) -> Any:
        self.optimizer_scopes.add(scope)
        with gin.config_scope(scope) if scope.isidentifier() else contextlib.nullcontext():
            rule = optimizer(**settings)
        if isinstance(rule, Optimizer) and rule.decay_steps == "run" and rule.decay_unit != "steps":
            raise ConfigError("decay_steps = 'run' counts steps. Bind decay_unit = 'steps'.")
        return rule

    def add_learner(self, name: str, layers: list[keras.Layer], rule: Any) -> Learner:
        if not isinstance(rule, FirstOrder):
            raise ConfigError(
                f"{type(self).__name__} cannot train with {type(rule).__name__}. "
                "Bind optimizer = @Adam, @RMSProp or @SGD."
            )
        learner = Learner(layers, rule, self.max_grad_norm, self.duration(rule.decay_steps))
        if not learner.variables:
            raise ConfigError(
                f"The network of the learner '{name}' has no weights to train. Make it with "
                "self.new_network, or call it once first."
            )
        self._keep_learner(name, learner)
        return learner

    def _keep_learner(self, name: str, learner: Learner) -> None:
        self.parts[name] = self._functions.learners[f"{name} rate"] = learner
        self.learners.append(learner)
        rule = learner.optimizer
        if callable(rule.learning_rate):
            binding = f"{type(rule).__name__}.learning_rate"
            if rule.decay_steps is not None:
                raise ConfigError(
                    f"{binding} is a schedule, and decay_steps would lower it too. Bind "
                    f"{type(rule).__name__}.decay_steps = None."
                )
            learner.rate.assign(self._schedules.add(f"{name} rate", binding, rule.learning_rate))

    def settled_hyperparameters(self) -> dict[str, Any]:
        return {
            **super().settled_hyperparameters(),
            "network": self.architecture,
            **self._schedules.fields,
        }

    def parameter_count(self) -> int:
        return sum(math.prod(weight.shape) for weight in self.model.trainable_weights)

    def duration(self, steps: Duration) -> int | None:
        return self.setup.run_steps() if steps == "run" else steps

    # Compiling.

    def workload(self) -> Workload:
        return Workload.of(self.inputs.values(), self.weights.variables.values())

    def compile(
        self, function: Callable[..., Any], mode: Mode = EVALUATING, stream: str = "draws"
    ) -> Function:
        """A fast form of `function`, from arrays to arrays.

        Inside it, `steps` and `updates` are tensors, and `report` and `dopa_ext.random` work.
        """
        return Function(self._functions, function, mode, stream)

    def report(self, scalars: Mapping[str, Any]) -> None:
        """Each number's mean reaches metrics.jsonl and TensorBoard. It works inside a loss."""
        if self._functions.reports is None:
            self._functions.catch_up()  # So that each sum keeps its order.
            super().report(scalars)
        else:
            self._functions.collect(scalars)

    def standalone(self) -> contextlib.AbstractContextManager[Any]:
        """For calling `greedy` in a graph that will run without this agent."""
        counts = tf.nest.map_structure(tf.constant, self._functions.counts(0))
        return self._functions.inside(counts, EVALUATING, "draws")

    # Acting.

    def memory_size(self) -> int:
        return 0

    def initial_state(self, num_envs: int) -> Arrays:
        """Frame stacks and memory."""
        parts = {n: p for n, p in self.inputs.items() if self.stack_size > 1 and n != LEGAL}
        if size := self.memory_size():
            parts[MEMORY] = PartSpec((size,), "float32")
        return zeros(parts, num_envs)

    def network_input(self, observation: Arrays, state: Arrays) -> Arrays:
        return {**state, **push_frames(state, observation)} if state else observation

    def act(
        self, observation: Arrays, state: Arrays, rng: np.random.Generator, training: bool
    ) -> tuple[np.ndarray, Arrays, Arrays]:
        inputs = self.network_input(observation, state)
        if self._schedules:
            self._schedules.at(self.steps)
        self._functions.evaluating = not training
        outputs = self.choose(inputs, rng, training)
        self._functions.evaluating = False
        actions = outputs.pop("action")
        next_state = {name: outputs.pop(name, inputs[name]) for name in state}
        return actions, next_state, {**inputs, **outputs}

    def choose(self, inputs: Arrays, rng: np.random.Generator, training: bool) -> Arrays:
        """'action', any extras, and the parts of the acting state that it changed."""
        raise NotImplementedError

    def greedy(self, inputs: Observation) -> dict[str, tf.Tensor]:
        """'action' without exploration, and a recurrent agent's next MEMORY."""
        raise NotImplementedError

    def action_values(self, observation: Observation) -> tf.Tensor:
        """[batch, actions]."""
        raise TypeError(f"{type(self).__name__} has no action values.")

    def quantiles(self, observation: Observation) -> tuple[tf.Tensor, tf.Tensor]:
        """Taus [batch, n], and the return's quantiles at them [batch, actions, n]."""
        raise TypeError(f"{type(self).__name__} learns no distribution of returns.")

    def diagnose(self) -> dict[str, Any]:
        now = self._schedules.at(self.steps)
        return {name.replace(" ", "_"): value for name, value in now.items()}

    def get_counts(self) -> dict[str, int]:
        updates = {"updates": self.updates} if self._functions.counts_updates else {}
        return {**super().get_counts(), **updates}
