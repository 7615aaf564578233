import importlib.util
import itertools
import multiprocessing
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import gin
import psutil
import pytest

from dopa_ext import ConfigError
from dopa_ext.sweeps import checking, local
from dopa_ext.sweeps.plan import make_plan
from tests import support
from tests.loopback import without_a_network
from tests.support import (
    ROOT,
    assert_same_run,
    command,
    environment,
    run,
    run_here,
    tiny,
    train,
    without,
)

RUN = [*tiny(), "Runner.num_iterations = 8", "Runner.num_threads = 1"]
SEEDS = os.environ.get("SWEEP_TEST_SEEDS", "0").split()  # Three take several minutes.
AXES = {"DQNAgent.gamma": [0.5, 0.9], "DQNAgent.dueling": [False, True]}


def sweep_line(base_dir, seeds):
    grid = [part for key, values in AXES.items() for part in ("--grid", f"{key} = {values}")]
    flags = ["--base_dir", base_dir, *grid, "--seeds", ",".join(map(str, seeds)), "--jobs", 2]
    return command("sweep", *flags, bindings=RUN)


def assert_undisturbed(base_dir, seeds, scratch):
    for seed, gamma, dueling in itertools.product(seeds, *AXES.values()):
        name = f"gamma={gamma},dueling={dueling},seed={seed}"
        own = [
            f"DQNAgent.gamma = {gamma}",
            f"DQNAgent.dueling = {dueling}",
            f"Runner.seed = {seed}",
        ]
        train(scratch / name, *RUN, *own)
        assert_same_run(base_dir / name, scratch / name)
    assert "Resuming at step" in "".join(log.read_text() for log in base_dir.glob("*/train.log"))


def trainings(base_dir):
    """Gives the processes that hold a run's lock."""
    locks = {str(path) for path in Path(base_dir).glob("*/.lock")}
    processes = psutil.process_iter(["open_files"])
    return [p for p in processes if locks & {file.path for file in p.info["open_files"] or ()}]


def finished(base_dir):
    return len(list(Path(base_dir).glob("*/.finished")))


def midway(base_dir):
    return any(1 <= p.read_text().count("\n") <= 2 for p in Path(base_dir).glob("*/metrics.jsonl"))


def wait_until(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.slow
def test_a_sweep_stopped_and_killed_halfway_equals_an_undisturbed_one(tmp_path):
    folder, line = tmp_path / "sweep", sweep_line(tmp_path / "sweep", SEEDS)
    with subprocess.Popen(line, env=environment(), process_group=0) as sweep:
        wait_until(lambda: midway(folder))
        os.killpg(sweep.pid, signal.SIGINT)  # As Ctrl-C does.
        assert sweep.wait() == 130
    assert trainings(folder) == []
    with subprocess.Popen(line, env=environment()) as sweep:
        wait_until(lambda: finished(folder) >= 2 * len(SEEDS) and midway(folder))
        sweep.kill()
    done = {mark.parent / "train.log" for mark in folder.glob("*/.finished")}
    logs = {log: log.read_text() for log in done}
    subprocess.run(line, env=environment(), check=True)
    assert {log: log.read_text() for log in done} == logs
    assert_undisturbed(folder, SEEDS, tmp_path)


@pytest.mark.slow
def test_on_ray_with_workers_killed(tmp_path):
    if importlib.util.find_spec("ray") is None:
        pytest.skip("Ray is not installed")
    private = without_a_network()
    folder = tmp_path / "sweep"
    script = [sys.executable, "-m", "tests.sweeps.private_ray", tmp_path, folder]
    subprocess.run([*private, *script, *sweep_line(folder, SEEDS)], env=environment(), check=True)
    assert_undisturbed(folder, SEEDS, tmp_path)


MISHAP = ["import tests.sweeps.mishaps", *tiny(task="Mishap"), "Runner.training_steps = 80"]
MISHAP += ["Runner.xla = False", "MLP.hidden_sizes = []"]


def test_what_one_run_does_to_its_process_touches_no_other(tmp_path):
    endings = {
        "sys_exit": "called sys.exit(0)",
        "os_exit": "ended with status 0, before the run did",
        "kill": "ended with status -9",
        "error": "ValueError: the simulator's own words",
    }
    flags = ["--base_dir=a", f"--grid=Mishap.what = {[*endings, 'take_notes', 'nothing']}"]
    result = run_here("sweep", *flags, bindings=MISHAP, cwd=tmp_path)
    assert (result.returncode, "4 of 6 runs failed" in result.stderr) == (1, True), result.stderr
    for name, words in endings.items():
        assert words in result.stderr.partition(f"what={name}/train.log\n")[2].splitlines()[0]
    marked = {mark.parent.name for mark in tmp_path.glob("a/*/.finished")}
    assert marked == {"what=nothing", "what=take_notes"}
    assert (tmp_path / "notes").read_text() == f"{multiprocessing.get_start_method()}\n"
    train(tmp_path / "alone", *MISHAP)
    assert_same_run(tmp_path / "a/what=nothing", tmp_path / "alone")
    score = f"{support.metrics(tmp_path / 'alone')[0]['train_return']:.4g}"
    assert [line.split()[:3] for line in result.stdout.splitlines()] == [
        ["group", "environment", "score"],
        ["what=nothing", "Mishap", score],
        ["what=take_notes", "Mishap", score],
    ]


@pytest.mark.slow
def test_the_process_that_runs_are_forked_from_has_started_neither_threads_nor_devices():
    script = "import psutil, dopa_ext.sweeps.preload; from tensorflow.python.eager import context; "
    script += "print(psutil.Process().num_threads(), context.context_safe())"
    assert subprocess.check_output([sys.executable, "-c", script], env=environment()) == b"1 None\n"


@pytest.mark.slow
def test_a_sweep_works_without_forking_as_on_macos(tmp_path):
    with mock.patch.object(local, "_START_METHOD", "spawn"):
        result = run_here("sweep", "--base_dir", tmp_path, bindings=tiny())
    assert result.returncode == 0, result.stderr
    train(tmp_path / "alone", *tiny())
    assert_same_run(tmp_path / "run", tmp_path / "alone")


@pytest.mark.slow
def test_a_run_with_threads_and_workers_equals_the_same_command_alone(tmp_path):
    bindings = [*tiny("rainbow", "Pictures"), "Agent.network = None", "Runner.num_threads = 2"]
    bindings = without(bindings, "MLP")
    bindings += ["Runner.num_envs = 2", "Runner.num_workers = 1"]
    for module, folder in (("sweep", tmp_path), ("train", tmp_path / "alone")):
        result = run(module, "--base_dir", folder, bindings=bindings)
        assert result.returncode == 0, result.stderr
    assert_same_run(tmp_path / "run", tmp_path / "alone")


@pytest.mark.slow
def test_a_signal_to_every_process_as_slurm_sends_it_saves_the_runs(tmp_path):
    line = command("sweep", "--base_dir", tmp_path, bindings=[*RUN, "Runner.num_iterations = 999"])
    with subprocess.Popen(line, env=environment(), stderr=subprocess.PIPE, text=True) as sweep:
        wait_until(lambda: list(tmp_path.glob("run/checkpoints/000003*")))
        for process in [*psutil.Process(sweep.pid).children(recursive=True), sweep]:
            process.send_signal(signal.SIGTERM)
        assert sweep.wait() == 143
        assert (tmp_path / "run/train.log").read_text().splitlines()[-1].startswith("Saved at")
        assert sweep.stderr.read().endswith("The same command goes on from here.\n")


def test_every_configuration_is_checked_before_any_starts(tmp_path, without_processes):
    grid = [
        "--grid",
        "Matching.continuous = [False, True]",
        "--grid",
        "Runner.num_threads = [1, 2]",
    ]
    result = run_here("sweep", "--base_dir", tmp_path / "new", *grid, bindings=tiny())
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "continuous=True,num_threads=1: DQNAgent needs discrete actions" in result.stderr


@pytest.mark.slow
def test_a_finished_sweep_is_refused_with_another_seed_precision_or_setting(tmp_path):
    def again(*more):
        return run_here("sweep", "--base_dir", tmp_path, bindings=[*tiny(), *more])

    assert again().returncode == 0
    before = support.snapshot(tmp_path)
    for binding in ["Runner.seed = 1", "Runner.precision = 'bfloat16'", "Agent.gamma = 0.1"]:
        result = again(binding)
        assert (result.returncode, "with other hyperparameters" in result.stderr) == (2, True)
    assert "1 of 1 runs are finished already" in again("Runner.num_threads = 1").stderr
    assert support.snapshot(tmp_path) == before
    flags = ["--base_dir", tmp_path, "--allow_changed_config"]
    result = run_here("sweep", *flags, bindings=[*tiny(), "Runner.precision = 'bfloat16'"])
    assert (result.returncode, "would train no step" in result.stderr) == (1, True)


@pytest.mark.parametrize("line", ["Saved at step 5. The", "warning: x", "Resuming at step 1."])
def test_a_log_without_our_first_line_is_ours_only_beside_a_run(line, tmp_path):
    (planned,) = make_plan(tmp_path, [], tiny(), [], "0", False)
    planned.folder.mkdir()
    planned.log.write_text(f"{line}\n")
    with pytest.raises(ConfigError, match=r"train\.log"):
        planned.claim()
    shutil.copy(ROOT / "tests/released_runs/format_1/acktr/run.json", planned.folder)
    planned.claim()


@pytest.mark.parametrize(
    ("grid", "seeds"),
    [
        (["DQNAgent.gamma = [0.9, 0.99]", "Agent.gamma = [0.5]"], None),
        (["ValueAgent.gamma = [0.9]", "dqn_agent.DQNAgent.gamma = [0.5, 0.6]"], None),
        (["dopa_ext.Runner.seed = [1, 2]"], "3"),
    ],
)
def test_two_axes_of_one_setting_are_refused(grid, seeds):
    with pytest.raises(ConfigError, match="set the same thing"):
        checking._load(make_plan(Path(), [], tiny(), grid, seeds, False)[0])


def test_axes_of_one_name_in_two_scopes_are_two():
    grid = [f"{scope}/Adam.learning_rate = [0.1]" for scope in ("actor", "critic")]
    checking._load(make_plan(Path(), [], tiny("td3"), grid, None, False)[0])
    assert gin.query_parameter("actor/Adam.learning_rate") == 0.1


@pytest.mark.slow
def test_colliding_axes_are_not_printed_either(tmp_path):
    grid = ["--grid", "DQNAgent.gamma = [0.9, 0.99]", "--grid", "Agent.gamma = [0.5]"]
    result = run_here("sweep", "--base_dir", tmp_path, "--print", *grid, bindings=tiny())
    assert (result.returncode, result.stdout) == (2, "")


@pytest.mark.slow
def test_checks_go_on_in_a_new_process(tmp_path):
    runs = make_plan(tmp_path, [], tiny(), ["Agent.gamma = [0.1, 0.2, 0.3]"], "0,1", False)
    start = mock.patch.object(checking, "ProcessPoolExecutor", wraps=checking.ProcessPoolExecutor)
    with mock.patch.object(checking, "_RUNS_PER_PROCESS", 2), start as starts:
        signatures = [each.signature for each in checking.check(runs, ())]
    assert (starts.call_count, len(set(signatures)), signatures[:3]) == (3, 3, signatures[3:])


def test_a_reader_that_leaves_early_gets_no_traceback(tmp_path):
    flags = ["--base_dir", tmp_path, "--grid", f"A.b = {list(range(2000))}", "--print"]
    line = shlex.join(command("sweep", *flags, bindings=tiny())) + " | head -1"
    result = subprocess.run(line, shell=True, env=environment(), capture_output=True, text=True)
    assert (result.stdout.count("\n"), result.stderr) == (1, "")


def test_printed_commands_keep_users_text_as_text(tmp_path):
    value = "a b'; $(touch x) ../\n"
    flags = ["--base_dir", tmp_path, "--grid", f"A.b = [{value!r}, 1]", "--seeds", "3,4", "--print"]
    lines = run_here("sweep", *flags, "--gin_files=configs/dqn/cartpole.gin").stdout.splitlines()
    words = shlex.split(lines[0])
    assert (len(lines), list(tmp_path.iterdir())) == (4, [])
    assert words[-4:] == ["--gin_bindings", f"A.b = {value!r}", "--gin_bindings", "Runner.seed = 3"]
    assert Path(words[4]).parent == tmp_path


@pytest.mark.parametrize(
    ("grid", "seeds", "words"),
    [
        (["A.b = 1"], None, "is no axis"),
        (["A.b = []"], None, "is no axis"),
        (["A.b = [1, 1]"], None, "would share the folder"),
        ([], "0-4", "whole numbers"),
        (["Runner.seed = [1]"], "0", "Keep one"),
        ([f"A.b{i} = [0, 1]" for i in range(17)], None, "over 100,000 runs"),
    ],
)
def test_a_wrong_plan_is_refused(grid, seeds, words):
    with pytest.raises(ConfigError, match=words):
        make_plan(Path(), [], [], grid, seeds, False)


def test_values_that_differ_only_in_case_would_share_a_folder_on_a_mac(monkeypatch):
    plan = (Path(), [], [], ["A.b = ['x', 'X']"], None, False)
    monkeypatch.setattr(sys, "platform", "linux")
    assert len(make_plan(*plan)) == 2
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(ConfigError, match="would share the folder"):
        make_plan(*plan)


def test_a_gpu_goes_to_the_next_run_as_it_comes_free():
    def training(run, gpu):
        return mock.Mock(gpu=gpu, **{"poll.return_value": None})

    with mock.patch.object(local, "Training", training):
        backend = local.LocalBackend(2, ["3", "5"])
        first, second = backend.start(None), backend.start(None)
        second.poll.return_value = 0
        assert [first.gpu, second.gpu, backend.start(None).gpu] == ["3", "5", "5"]


@pytest.mark.parametrize(("preset", "threads"), [("", 4), ("8", 4), ("3", 3)])
def test_a_run_gets_its_share_of_the_cores_and_no_more_than_alone(preset, threads, monkeypatch):
    monkeypatch.setattr(local, "usable_cores", lambda: 9)
    monkeypatch.setenv("OMP_NUM_THREADS", preset)
    assert local.threads_for(2) == threads


@pytest.mark.slow
def test_ray_is_never_started_in_place_of_joined(tmp_path):
    flags = ["--base_dir", tmp_path / "new", "--backend", "ray", "--ray_address", "local"]
    result = run_here("sweep", *flags, bindings=tiny())
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "Give the cluster's host:port" in result.stderr


def test_variants_are_an_axis_of_files():
    files = ["configs/dqn/cartpole.gin", "configs/ppo/cartpole.gin"]
    runs = make_plan(
        Path(), ["configs/until_balanced.gin"], [], ["Agent.gamma = [1]"], "3", False, files
    )
    assert [each.folder.name for each in runs] == [
        "gin=dqn-cartpole,gamma=1,seed=3",
        "gin=ppo-cartpole,gamma=1,seed=3",
    ]
    assert runs[1].gin_files == ["configs/until_balanced.gin", files[1]]
    printed = run_here("sweep", "--print", "--base_dir=a", *(f"--variants={f}" for f in files))
    assert printed.stdout.count("\n") == 2
    with pytest.raises(ConfigError, match="differ in their name"):
        make_plan(Path(), [], [], [], None, False, [files[0]] * 2)
