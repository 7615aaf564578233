"""An environment that ends or changes its process, past the steps that a sweep's check takes."""

import atexit
import multiprocessing
import os
import resource
import signal
import sys
from pathlib import Path

import gin

from tests.tasks import Matching

MADE = []  # If two runs shared a process, the second would be paid for what the first left here.


@gin.configurable
class Mishap(Matching):
    def __init__(self, what="nothing"):
        super().__init__()
        self.what, self.total = what, 0

    def pay(self, action):
        self.total += 1
        if self.total == 30:
            MADE.append(self)
            getattr(self, self.what)()
        return super().pay(action) + len(MADE[1:])

    def nothing(self):
        pass

    def sys_exit(self):
        sys.exit(0)

    def os_exit(self):
        os._exit(0)

    def kill(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def error(self):
        raise ValueError("the simulator's own words")

    def fill_the_disk(self):
        if Path("full").exists():
            resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))

    def take_notes(self):
        MADE[0] = notes = open("notes", "w")  # noqa: SIM115  It is left open on purpose.
        atexit.register(print, multiprocessing.get_start_method(), file=notes)
