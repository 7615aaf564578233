"""Turns SIGTERM and Ctrl-C into a request that the Runner meets between two steps."""

import signal
import threading
import time
from typing import Any

from dopa_ext.core.errors import Interrupted

SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PATIENCE_SECONDS = 10  # A repeated signal after this long means that a step is stuck.


class StopRequest:
    def __init__(self) -> None:
        self.signal_number = 0
        self._asked_at = 0.0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._ask) for number in SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _ask(self, number: int, _frame: object) -> None:
        if not self.signal_number:
            self.signal_number, self._asked_at = number, time.monotonic()
        elif time.monotonic() - self._asked_at > _PATIENCE_SECONDS:
            raise Interrupted(number)
