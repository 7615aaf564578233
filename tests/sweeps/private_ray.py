"""Runs a sweep on a real Ray, kills a worker, then the sweep, and runs it again.

Ray asks cloud addresses about its machine when it starts, so this refuses to run anywhere but
in a network namespace that has loopback alone: `unshare -n python -m tests.sweeps.private_ray`.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tests.loopback import require_loopback_alone
from tests.sweeps.test_sweep import finished, midway, trainings, wait_until


def main(home, base_dir, *line):
    require_loopback_alone()
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_AUTH_MODE="token")
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    small = {"num_cpus": 2, "object_store_memory": 80 * 2**20}
    cluster = ray.init(address="local", include_dashboard=False, resources={"TPU": 0}, **small)
    line = [*line, "--backend", "ray", "--ray_address", cluster.address_info["gcs_address"]]
    try:
        with subprocess.Popen(line) as sweep:
            wait_until(lambda: midway(base_dir))
            for process in trainings(base_dir):
                process.parent().parent().send_signal(signal.SIGKILL)  # Ray's worker.
            wait_until(lambda: finished(base_dir) >= 2 and trainings(base_dir))
            sweep.send_signal(signal.SIGINT)
            assert sweep.wait() == 130
        wait_until(lambda: not trainings(base_dir), 20)
        subprocess.run(line, check=True)
    finally:
        ray.shutdown()
        for child in psutil.Process().children(recursive=True):
            child.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
