"""Holds our agents to what their references computed. `python -m benchmarks.parity` records it."""

import json

import numpy as np
import pytest

from benchmarks.parity.cases import CASES
from benchmarks.parity.comparison import RECORDED, TOLERANCE, digest, largest_error, load
from benchmarks.parity.runners import Trial

pytestmark = pytest.mark.usefixtures("without_xla")

# Each of these shares nearly all its code with a case that runs by default.
SLOW = {"dqn_mse", "rainbow", "pong", "seaquest", "acktr_gaussian_loss", "kfac", "kfac_factored"}


def error_of(name, *planted):
    case = CASES[name]
    if callable(case.reference):
        reference = digest(case.reference(name))
    else:
        reference = load(RECORDED / f"{name}.npz")
    return largest_error(digest(case.ours(Trial(name, reference, planted))), reference)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CASES]
)
def test_our_side_gives_what_the_reference_gave(name):
    error, where = error_of(name)
    assert error <= TOLERANCE, where


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.planted])
def test_a_planted_change_breaks_the_parity(name):
    assert error_of(name, CASES[name].planted)[0] > TOLERANCE


@pytest.mark.parametrize("index", [0, 4321, 9999])
@pytest.mark.parametrize(("dtype", "wrong"), [(np.float32, 2), (np.float32, np.nan), (np.uint8, 2)])
def test_a_recording_depends_on_every_entry(index, dtype, wrong):
    right = np.ones(10_000, dtype)
    changed = np.where(np.arange(10_000) == index, dtype(wrong), right)
    assert largest_error(digest({"w": right}), digest({"w": right}))[0] == 0
    assert largest_error(digest({"w": changed}), digest({"w": right}))[0] > TOLERANCE


def test_the_last_full_comparison_passed_in_every_case():
    errors = json.loads((RECORDED / "errors.json").read_text())
    assert errors.keys() == CASES.keys()
    assert max(errors.values()) <= TOLERANCE
