import gc
import os

import pytest
from hypothesis import settings

# The tests run side by side, so each keeps to one core.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
# Most tests are so short that compiling is most of their time.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"

from dopa_ext.agents.registry import AGENTS
from dopa_ext.compute import runtime
from dopa_ext.compute.backend import tf
from dopa_ext.compute.dispatch import eagerly
from dopa_ext.configuration import loading
from dopa_ext.configuration.binding import bind_all

runtime.configure("auto", "float32", 1)
gc.freeze()  # Spares every later collection a walk through TensorFlow.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def empty_configuration():
    loading.keep(bind_all([]))
    yield
    AGENTS.pop("own", None)  # The name that tests give their own agents.


@pytest.fixture
def without_xla(monkeypatch):
    """For tests that run an agent for a moment, and would spend their time compiling."""
    monkeypatch.setattr("dopa_ext.compute.dispatch._MAX_PIXELS_FOR_XLA", 0)
    monkeypatch.setattr("dopa_ext.compute.dispatch._MAX_PRODUCTS_OF_OVERHEAD", 0)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    yield
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


@pytest.fixture
def without_tracing():
    """For tests of a few updates, where tracing is not the point and would be most of the time."""
    with eagerly(True):
        yield
