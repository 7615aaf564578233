"""Runs the probes on every shipped online agent, example and the tutorial's agent.

python -m benchmarks.probe_margins [SEEDS [NAME ...]]

It adds a row for each agent and seed to results/probes/margins.jsonl, unless that row is there. It
then rewrites the table at the end of docs/check.md.
"""

import json
import os
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from dopa_ext.probes.catalogue import PROBES

ROOT = Path(__file__).parent.parent
ROWS, PAGE = ROOT / "benchmarks/results/probes/margins.jsonl", ROOT / "docs/check.md"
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
    from dopa_ext.probes.checking import run_probes  # The table alone needs no TensorFlow.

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
    counts = sorted(Counter(row["seed"] for row in rows).items())
    seeds = ", ".join(f"{seed} ({count} agents)" for seed, count in counts)
    lines = [f"Seeds: {seeds}.", ""]
    lines += ["| Probe | Runs | Failed | Needed the long run | Median error | Largest error |"]
    lines += ["|---" * 6 + "|"]
    for probe in PROBES:
        ran = [row for row in rows if probe in row["misses"]]
        if misses := sorted((row["misses"][probe], row["agent"]) for row in ran):
            failed, long = (sum(probe in row[key] for row in ran) for key in ("failed", "long"))
            median, (largest, agent) = misses[len(misses) // 2][0], misses[-1]
            errors = f"{median:.2f} | {largest:.2f}" + f" ({agent})" * (largest > 0)
            lines.append(f"| `{probe}` | {len(ran)} | {failed} | {long} | {errors} |")
    return "\n".join(lines)


def read_rows() -> list[dict]:
    return list(map(json.loads, ROWS.read_text().splitlines()))


def main(seeds: str = "", *names: str) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    done = {(row["agent"], row["seed"]) for row in read_rows()}
    with tempfile.TemporaryDirectory() as scratch:
        files = gin_files(Path(scratch))
        for seed in map(int, seeds.replace(",", " ").split()):
            for name in (name for name in names or files if (name, seed) not in done):
                row = measure(name, files.get(name, ROOT / f"configs/{name}.gin"), seed)
                with ROWS.open("a") as file:
                    print(json.dumps(row), file=file)
    text, heading, _ = PAGE.read_text().partition("\nSeeds: ")
    assert heading, f"{PAGE} must end with the table."
    PAGE.write_text(f"{text}\n{table(read_rows())}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
