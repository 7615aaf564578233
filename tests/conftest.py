import os

import pytest
from hypothesis import settings

# The tests run side by side, so each keeps to one core.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

from dopa_ext.configuration import loading
from dopa_ext.experiment import runtime

runtime.configure("auto", "float32", 1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def empty_configuration():
    loading.load([])
