"""Turns a signal into a request to stop, which the training loop obeys between two steps."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

from dopa_ext.core.errors import Interrupted
from dopa_ext.core.signals import stop_signals

_SECONDS_BEFORE_NOTICE = 3
_PATIENCE_SECONDS = 10  # A repeated signal after this long means that a step is stuck.
_SECONDS_FOR_ENVIRONMENTS = 20  # Slurm sends SIGKILL after 30.


class StopRequest:
    """Inside this context manager, a signal to stop only sets `signal_number`.

    `waiting_for` names the environment whose answer the run waits for, if there is one.
    """

    def __init__(self, waiting_for: Callable[[], str | None]) -> None:
        self.signal_number = 0
        self._waiting_for = waiting_for
        self._asked_at = 0.0
        self._previous: dict[int, Any] = {}
        self._ended = threading.Event()

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._ask) for number in stop_signals()}
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _ask(self, number: int, _frame: object) -> None:
        if not self.signal_number:
            self.signal_number, self._asked_at = number, time.monotonic()
            threading.Thread(target=self._watch, args=[threading.get_ident()], daemon=True).start()
        elif time.monotonic() - self._asked_at > _PATIENCE_SECONDS:
            raise Interrupted(self.signal_number)

    def _watch(self, main_thread: int) -> None:
        """Interrupts an environment that hangs. An update or a save always ends by itself."""
        if self._ended.wait(_SECONDS_BEFORE_NOTICE):
            return
        logging.info(
            f"Stopping: waiting for {self._waiting_for() or 'an update or a save'}. The same "
            f"signal again, {_PATIENCE_SECONDS} seconds after the first, ends the run unsaved."
        )
        while not self._ended.wait(0.2):
            overdue = time.monotonic() - self._asked_at > _SECONDS_FOR_ENVIRONMENTS
            if overdue and (awaited := self._waiting_for()):
                logging.warning(f"Giving up on {awaited}, after {_SECONDS_FOR_ENVIRONMENTS} s.")
                signal.pthread_kill(main_thread, self.signal_number)
                return
