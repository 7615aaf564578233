"""Compares our agents with their references' own code, and exits with 1 if any case fails.

    benchmarks/install_peers.sh
    python -m benchmarks.parity [--checkout FOLDER] [--record] [CASE ...]

A case passes if its error is at most 1e-4, and a planted change of one hyperparameter exceeds that.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.parity.cases import CASES
from benchmarks.parity.comparison import RECORDED, TOLERANCE, digest, largest_error, load
from benchmarks.parity.inputs import Arrays
from benchmarks.parity.runners import Trial

ROOT = Path(__file__).parent.parent.parent


def run_peer(peer: str, names: list[str], folder: str, checkout: Path | None) -> None:
    if not (python := ROOT / f".peers/{peer}/bin/python").exists():
        sys.exit("The peers are not installed. Run benchmarks/install_peers.sh.")
    module = f"benchmarks.parity.peer_{peer}"
    subprocess.run([python, "-m", module, folder, checkout or "", *names], cwd=ROOT, check=True)


def compare(trial: Trial) -> tuple[float, bool]:
    """Prints the case's line, and gives its error and whether it passes."""
    case = CASES[trial.name]
    error, where = largest_error(case.ours(trial), trial.reference)
    passes, note = error <= TOLERANCE, "It is a closed form of the reference's fault."
    if case.planted:
        changed = case.ours(trial._replace(planted=[case.planted]))
        planted_error, _ = largest_error(changed, trial.reference)
        passes &= planted_error > TOLERANCE
        note = f"{case.planted} gives {planted_error:.1e}."
    verdict = "passed" if passes else "FAILED"
    print(f"{trial.name:21} {verdict}  {error:.1e} in {where:20} {note}", flush=True)
    return error, passes


def record(name: str, reference: Arrays, error: float) -> None:
    if "source" in reference:
        np.savez_compressed(RECORDED / f"{name}.npz", **digest(reference))
    path = RECORDED / "errors.json"
    errors = json.loads(path.read_text()) | {name: float(f"{error:.2g}")}
    path.write_text(json.dumps(errors, indent=1, sort_keys=True) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"By default all: {', '.join(CASES)}.")
    parser.add_argument(
        "--checkout",
        type=lambda text: Path(text).resolve(),
        help="A clone of google/dopamine. Both sides then read its own gin files.",
    )
    parser.add_argument("--record", action="store_true", help="Renews what the tests compare with.")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}. The cases are: {', '.join(CASES)}")
    chosen, all_pass = arguments.cases or list(CASES), True
    with tempfile.TemporaryDirectory() as folder:
        for peer in ("dopamine", "sb3"):
            if names := [name for name in chosen if CASES[name].reference == peer]:
                run_peer(peer, names, folder, arguments.checkout)
        for name in chosen:
            compute = CASES[name].reference
            reference = compute(name) if callable(compute) else load(Path(folder, f"{name}.npz"))
            error, passes = compare(Trial(name, reference, checkout=arguments.checkout))
            all_pass &= passes
            if arguments.record:
                record(name, reference, error)
    sys.exit(0 if all_pass else 1)


if __name__ == "__main__":
    main()
