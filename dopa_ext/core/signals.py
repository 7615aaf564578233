"""These signals ask a run to save and end."""

import contextlib
import signal
from collections.abc import Callable, Iterator

ALWAYS = (signal.SIGINT, signal.SIGTERM)
# A dropped ssh session and Slurm send these. `nohup` or the user's own handler keeps them.
UNLESS_TAKEN = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
EVERY = (*ALWAYS, *UNLESS_TAKEN)
# A run's last line begins like this if a signal ended it unsaved. A sweep looks for it.
UNSAVED = "Stopped without saving"


def stop_signals() -> list[signal.Signals]:
    return [*ALWAYS, *(n for n in UNLESS_TAKEN if signal.getsignal(n) is signal.SIG_DFL)]


@contextlib.contextmanager
def on_stop_signals(handler: Callable[[int], object]) -> Iterator[None]:
    """Inside the block, each stop signal calls `handler` with its number."""
    before = {n: signal.signal(n, lambda number, _: handler(number)) for n in stop_signals()}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
