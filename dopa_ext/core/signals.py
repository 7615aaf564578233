"""The signals that ask a run to save and end."""

import signal

ALWAYS = (signal.SIGINT, signal.SIGTERM)
# A dropped ssh session, and Slurm's warnings. `nohup` or the user's own handler keeps them.
UNLESS_TAKEN = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# How a run's last line begins, if a signal ended it unsaved. A sweep looks for it.
UNSAVED = "Stopped without saving"


def stop_signals() -> list[signal.Signals]:
    return [*ALWAYS, *(n for n in UNLESS_TAKEN if signal.getsignal(n) is signal.SIG_DFL)]
