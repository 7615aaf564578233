"""Compiles an agent's methods, so that inside them its counters, reports and draws all work."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dopa_ext.agents.bases.protocol import Player
from dopa_ext.agents.bases.scheduled import Schedules
from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf
from dopa_ext.compute.compiled import Compiled
from dopa_ext.compute.dispatch import Workload
from dopa_ext.compute.pitfalls import numbers_read
from dopa_ext.compute.unread import Unread, read_together
from dopa_ext.core.hyperparameters import values_of
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.state import State
from dopa_ext.networks.network import EVALUATING, LEARNING, Mode, collecting_penalties
from dopa_ext.optim.learner import Learner

Reports = dict[str, list[tf.Tensor]]
Names = tuple[str, ...]
_MOST_UNREAD = 1000  # Where the summary period is long.


class Functions:
    """What one agent's compiled functions share."""

    def __init__(self, agent: Player, schedules: Schedules) -> None:
        self.agent, self.workload, self._schedules = agent, Workload(), schedules
        self.learners: dict[str, Learner] = {}  # By the name that a schedule of the rate has.
        self.lag = 0  # Steps by which an update's schedules trail the count.
        self.mode = EVALUATING  # For a network's call that gives none.
        self.evaluating = False
        self.reports: Reports | None = None  # Only inside a compiled function.
        self.counts_updates = "updates" not in values_of(agent)  # A user may own that name.
        self._calls = [0, 0]  # In training and in evaluation, which must not affect each other.
        self._unread: list[tuple[int, Names, Any]] = []  # Reports, each with its step.

    @contextlib.contextmanager
    def in_mode(self, mode: Mode) -> Iterator[None]:
        outer, self.mode = self.mode, mode
        try:
            yield
        finally:
            self.mode = outer

    def counts(self, counter: int | None, mode: Mode = EVALUATING) -> tuple[Any, ...]:
        """The steps, the updates, the number that picks a call's draws, and scheduled values."""
        if counter is None:
            self._calls[self.evaluating] += 1
            counter = -self._calls[1] if self.evaluating else self._calls[0]
        updates = self.agent.updates if self.counts_updates else 0  # type: ignore[attr-defined]
        counts = np.int64(self.agent.steps), np.int64(updates), np.int64(counter)
        if not self._schedules:
            return counts
        values = self._schedules.at(self.agent.steps - self.lag * (mode is LEARNING))
        return *counts, {name: np.float32(value) for name, value in values.items()}

    @contextlib.contextmanager
    def inside(self, counts: Sequence[tf.Tensor], mode: Mode, stream: str) -> Iterator[Reports]:
        """The body of a compiled function."""
        steps, updates, counter, *more = counts
        scheduled = more[0] if more else {}
        tensors = {"steps": steps, **({"updates": updates} if self.counts_updates else {})}
        tensors |= {name: scheduled[name] for name in self._schedules.fields}
        numbers = {name: getattr(self.agent, name) for name in tensors}
        vars(self.agent).update(tensors)
        self.reports = {}
        seeds = noise.seeded(derive_seed(self.agent.setup.seed, stream), counter)
        try:
            with seeds, self.in_mode(mode), collecting_penalties():
                for name, learner in self.learners.items() if mode is LEARNING else ():
                    learner.anneal(steps, self.lag, scheduled.get(name))
                yield self.reports
        finally:
            vars(self.agent).update(numbers)
            self.reports = None

    def collect(self, scalars: Mapping[str, Any]) -> None:
        assert self.reports is not None
        for name, value in scalars.items():
            tensor = tf.cast(value, tf.float32)
            if tensor.shape.num_elements() != 1:
                raise ValueError(
                    f"self.report takes one number for '{name}', and got the shape {tensor.shape}. "
                    "Report its tf.reduce_mean."
                )
            self.reports.setdefault(name, []).append(tf.reshape(tensor, []))

    def report(self, names: Names, rows: Any) -> None:
        """`rows` is [calls, names]."""
        if isinstance(rows, Unread):
            self._unread.append((self.agent.steps, names, rows))
            if len(self._unread) == _MOST_UNREAD:
                self.catch_up()
        else:
            for row in rows:
                self.agent.report(dict(zip(names, row, strict=True)))

    def catch_up(self) -> None:
        """Reports what has waited on the device, in its order and as of its step."""
        if unread := self._unread:
            self._unread, now = [], self.agent.steps
            tables = read_together([rows for _, _, rows in unread])
            try:
                for (self.agent.steps, names, _), rows in zip(unread, tables, strict=True):
                    self.report(names, rows)
            finally:
                self.agent.steps = now

    def get_state(self) -> State:
        return {"calls": list(self._calls)}

    def set_state(self, state: State) -> None:
        self._calls = list(state["calls"])


class Function:
    """A compiled method, from arrays to arrays.

    Calls with one `counter` draw the same numbers from `stream`. Without one, each draws anew.
    """

    def __init__(self, shared: Functions, method: Callable[..., Any], mode: Mode, stream: str):
        self._shared, self._method, self._mode, self._stream = shared, method, mode, stream
        self._constants: dict[str, Any] = {}  # The agent's numbers that are part of the trace.
        # On a GPU, nothing waits for an update until its results are needed.
        unread = mode is LEARNING and shared.workload.on_gpu
        self.compiled = Compiled(self._body, shared.workload, unread)
        self._in_a_loop = Compiled(self._loop, shared.workload, unread)

    def __call__(self, *arguments: Any, counter: int | None = None) -> Any:
        return self._call(self.compiled, counter, arguments)

    def repeat(self, batches: Sequence[Any], counter: int) -> None:
        """As one call for each of `batches`, which have one shape. The counts rise by one each."""
        stacked = tf.nest.map_structure(lambda *parts: np.stack(parts), *batches)
        self._call(self._in_a_loop, counter, (stacked,))

    def trace(self, *arguments: Any) -> None:
        """Runs the method's Python on symbolic tensors, and nothing more."""
        self.compiled.trace((self._shared.counts(0), *arguments), xla=False)

    def _call(self, compiled: Compiled, counter: int | None, arguments: tuple[Any, ...]) -> Any:
        shared = self._shared
        if not vars(shared.agent).items() >= self._constants.items():
            self._warn_of_frozen_numbers()
        results, reports = compiled(shared.counts(counter, self._mode), *arguments)
        if reports and not shared.evaluating:
            shared.report(*reports.popitem())
        return results

    def _body(self, counts: Sequence[tf.Tensor], *arguments: Any) -> tuple[Any, dict[Names, Any]]:
        """The reports are one row, so that they take one transfer."""
        with (
            self._shared.inside(counts, self._mode, self._stream) as reports,
            numbers_read(self._shared.agent) as numbers,
        ):
            results = self._method(*arguments)
        if not tf.executing_eagerly():
            self._constants.update(numbers)
        means = {name: tf.add_n(each) / len(each) for name, each in sorted(reports.items())}
        return results, {tuple(means): tf.stack(list(means.values()))[None]} if means else {}

    def _loop(self, counts: Sequence[tf.Tensor], batches: Any) -> tuple[None, dict[Names, Any]]:
        (steps, updates, counter, *more), names = counts, list[Names]()

        def one(numbered: tuple[tf.Tensor, Any]) -> tf.Tensor:
            index, batch = numbered
            _, reports = self._body((steps, updates + index, counter + index, *more), batch)
            names[:] = reports
            return reports[names[0]][0] if names else tf.zeros([1])

        indices = tf.range(tf.nest.flatten(batches)[0].shape[0], dtype=tf.int64)
        rows = tf.map_fn(
            one, (indices, batches), fn_output_signature=tf.float32, parallel_iterations=1
        )
        return None, dict.fromkeys(names, rows)

    def _warn_of_frozen_numbers(self) -> None:
        for name, traced in list(self._constants.items()):
            if getattr(self._shared.agent, name) != traced:
                del self._constants[name]
                logging.warning(
                    f"self.{name} has changed, but a compiled function goes on with {traced}. "
                    "Compute it there from self.steps, or keep it in a tf.Variable."
                )
