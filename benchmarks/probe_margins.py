"""Runs the probes on every shipped online agent, example and the tutorial's agent.

python -m benchmarks.probe_margins FOLDER SEEDS [NAME ...]

It adds a row for each agent and seed to FOLDER/margins.jsonl, unless that row is there. It then
prints each probe's largest errors, as shares of its tolerance.
"""

import json
import os
import re
import sys
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

from dopa_ext.probes.catalogue import PROBES
from dopa_ext.probes.checking import run_probes

ROOT = Path(__file__).parent.parent
SHIPPED = [
    *(f"{name}/atari" for name in ("dqn", "redo", "quantile", "iqn", "fqf", "drqn")),
    *(f"{name}/atari" for name in ("pqn", "a2c", "ppo", "acktr")),
    *(f"{name}/mujoco" for name in ("ddpg", "td3", "sac", "tqc", "crossq")),
    "rainbow/atari_full",
    "spr/atari_100k",
]


def gin_files(scratch: Path) -> dict[str, Path]:
    page = (ROOT / "docs/own-agent.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.S)[:2])
    (scratch / "mellow.py").write_text(blocks["python"])
    (scratch / "mellow.gin").write_text(blocks["gin"])
    return {
        **{name: ROOT / f"configs/{name}.gin" for name in SHIPPED},
        **{f"examples/{path.stem}": path for path in sorted(ROOT.glob("examples/*.gin"))},
        "tutorial": scratch / "mellow.gin",
    }


def measure(name: str, file: Path, seed: int) -> dict:
    """Naming every probe holds an agent to masks too. The tutorial's agent knows of none."""
    probes, start = () if name == "tutorial" else list(PROBES), time.process_time()
    verdicts = run_probes([file], seeds=[seed], probes=probes)
    judged = {probe: each for probe, each in verdicts if each.outcome != "skipped"}
    return {
        "agent": name,
        "seed": seed,
        "cpu_seconds": round(time.process_time() - start),
        "failed": [probe for probe, each in judged.items() if each.outcome == "failed"],
        "long": [probe for probe, each in judged.items() if each.length == "long"],
        "misses": {probe: round(each.miss, 2) for probe, each in judged.items()},
    }


def table(rows: list[dict]) -> str:
    lines = ["| Probe | Runs | Failed | Needed the long run | Median error | Largest error |"]
    lines.append("|---" * 6 + "|")
    for probe in PROBES:
        misses = sorted(
            (row["misses"][probe], row["agent"]) for row in rows if probe in row["misses"]
        )
        if misses:
            failed, long = (sum(probe in row[key] for row in rows) for key in ("failed", "long"))
            errors = f"{misses[len(misses) // 2][0]:.2f} | {misses[-1][0]:.2f} ({misses[-1][1]})"
            lines.append(f"| `{probe}` | {len(misses)} | {failed} | {long} | {errors} |")
    return "\n".join(lines)


def main(folder: str, seeds: str, *names: str) -> None:
    path = Path(folder, "margins.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = list(map(json.loads, path.read_text().splitlines())) if path.exists() else []
    done = {(row["agent"], row["seed"]) for row in rows}
    with tempfile.TemporaryDirectory() as scratch:
        files = gin_files(Path(scratch))
        for seed in map(int, seeds.split(",")):
            for name in (name for name in names or files if (name, seed) not in done):
                rows.append(measure(name, files.get(name, ROOT / f"configs/{name}.gin"), seed))
                with path.open("a") as file:
                    print(json.dumps(rows[-1]), file=file)
    print(table(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
