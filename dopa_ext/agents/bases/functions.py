"""Compiles an agent's methods, so that its counts, reports and random draws work inside them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dopa_ext.agents.bases.scheduled import Schedules
from dopa_ext.compute import context, interception, noise
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.compiled import Compiled
from dopa_ext.compute.context import LEARNING, Context, Counts, Mode, Penalties
from dopa_ext.compute.dispatch import Workload
from dopa_ext.compute.trace_checks import frozen_draw
from dopa_ext.core.hyperparameters import freeze
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.state import State
from dopa_ext.networks.layers import parts_of

# A table maps the names that a function has reported to their values [calls, names]. It has one
# entry at most, so that all reports take one transfer from the device.
Table = dict[tuple[str, ...], Any]


class Functions:
    """Holds the state that one agent's compiled functions share."""

    def __init__(self, agent: Any, schedules: Schedules, workload: Workload) -> None:
        self.agent, self.workload, self._schedules = agent, workload, schedules
        self.lag = 0  # An update reads its schedules this many steps in the past.
        self.evaluating = False
        self._calls = [0, 0]  # Training and evaluation count apart, so neither affects the other.

    def counts(self, mode: Mode, draw: int | None) -> Counts:
        """Gives the first argument of a compiled call. Without `draw`, the call gets new noise."""
        if draw is None:
            self._calls[self.evaluating] += 1
            draw = -self._calls[1] if self.evaluating else self._calls[0]
        steps, scheduled = self.agent.steps, {}
        for name in self._schedules.entries:
            value = self._schedules.value(name, steps - self.lag * (mode is LEARNING))
            scheduled[name] = np.float32(value)
        return Counts(np.int64(steps), np.int64(self.agent.updates), np.int64(draw), scheduled)

    @contextlib.contextmanager
    def inside(self, counts: Counts, mode: Mode, stream: str) -> Iterator[Context]:
        """Surrounds the body of a compiled function."""
        generators = parts_of(vars(self.agent), keras.random.SeedGenerator)  # Dropout has one.
        normalizations = parts_of(vars(self.agent), keras.layers.Normalization)
        new = Context(counts, mode, {}, Penalties(), tf.compat.v1.get_default_graph())
        with (
            noise.seeded(derive_seed(self.agent.setup.seed, stream), counts.draw),
            interception.seeded_by_the_run(generators),
            interception.with_stored_statistics(normalizations),
            context.entered(new) as entered,
        ):
            yield entered

    def get_state(self) -> State:
        return {"calls": list(self._calls)}

    def set_state(self, state: State) -> None:
        self._calls = list(state["calls"])


class Function:
    """Wraps a compiled method, from arrays to arrays.

    Calls with the same `counter` draw the same numbers from `stream`. A call without a counter
    draws new ones.
    """

    def __init__(self, shared: Functions, method: Callable[..., Any], mode: Mode, stream: str):
        self._shared, self._method, self._mode, self._stream = shared, method, mode, stream
        # On a GPU, nothing waits for an update until its results are needed.
        on_device = mode is LEARNING and shared.workload.on_gpu
        self.compiled = Compiled(self._body, shared.workload, on_device)
        self._in_a_loop = Compiled(self._loop, shared.workload, on_device)
        self._undone: Any = None

    def __call__(self, *arguments: Any, counter: int | None = None) -> Any:
        results, table = self.compiled(self._shared.counts(self._mode, counter), *arguments)
        if table:
            self._report(table)
        return results

    def repeat(self, batches: Sequence[Any], counter: int) -> None:
        """Does the work of one call for each of `batches`, with counts that rise by one each."""
        stacked = tf.nest.map_structure(lambda *parts: np.stack(parts), *batches)
        self._report(self._in_a_loop(self._shared.counts(self._mode, counter), stacked))

    def without_effects(self, *arguments: Any, counter: int) -> Any:
        """Calls the method, drops its reports, and restores every variable.

        The arguments must have the same shapes in every call.
        """
        arguments = (self._shared.counts(self._mode, counter), *arguments)
        if self._undone is None:
            self._undone = self.compiled.trace(arguments, xla=False)
        before = [(variable, variable.read_value()) for variable in self._undone.variables]
        results, _ = self._undone(*map(tf.constant, tf.nest.flatten(arguments)))
        for variable, value in before:
            variable.assign(value)
        return tf.nest.map_structure(lambda result: result.numpy().item(), results)

    def trace(self, *arguments: Any) -> None:
        """Runs the method's Python on symbolic tensors, and nothing more."""
        self.compiled.trace((self._shared.counts(self._mode, 0), *arguments), xla=False)

    def _report(self, table: Table) -> None:
        agent = self._shared.agent
        for names, rows in () if self._shared.evaluating else table.items():
            agent.averages.record_table(names, rows, agent.steps)

    def _body(self, counts: Counts, *arguments: Any) -> tuple[Any, Table]:
        with (
            self._shared.inside(counts, self._mode, self._stream) as inside,
            interception.attributes_read(self._shared.agent) as read,
        ):
            results = self._method(*arguments)
        if not tf.executing_eagerly():
            for name in (name for name in read if isinstance(read[name], np.random.Generator)):
                raise frozen_draw(f"self.{name}")
            freeze(self._shared.agent, read)  # The trace holds these numbers as constants.
        means = {name: tf.add_n(each) / len(each) for name, each in sorted(inside.reports.items())}
        return results, {tuple(means): tf.stack(list(means.values()))[None]} if means else {}

    def _loop(self, counts: Counts, batches: Any) -> Table:
        names: list[tuple[str, ...]] = []

        def one(numbered: tuple[tf.Tensor, Any]) -> tf.Tensor:
            index, batch = numbered
            now = counts._replace(updates=counts.updates + index, draw=counts.draw + index)
            _, table = self._body(now, batch)
            names[:] = table
            return table[names[0]][0] if names else tf.zeros([1])

        indices = tf.range(tf.nest.flatten(batches)[0].shape[0], dtype=tf.int64)
        rows = tf.map_fn(
            one, (indices, batches), fn_output_signature=tf.float32, parallel_iterations=1
        )
        return dict.fromkeys(names, rows)
