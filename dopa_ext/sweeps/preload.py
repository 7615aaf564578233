"""Only the fork server imports this module. Every process of a sweep begins as a copy of it.

Nothing here may run a TensorFlow operation, which would start threads and claim a GPU.
"""

import gc
import importlib
import signal

from dopa_ext.core.signals import EVERY

# Slurm signals every process of a job, and only this one can tell the sweep how its runs ended.
# It ends by itself when the sweep and the runs have.
signal.pthread_sigmask(signal.SIG_BLOCK, EVERY)
importlib.import_module("dopa_ext.gin_configs")
gc.freeze()  # A collection would copy every page of these objects into each run.
