"""A run knows the user's code that it was trained with."""

import importlib
import os
import shutil
import sys

import gymnasium as gym
import numpy as np
import pytest

import dopa_ext
from dopa_ext.agents.registry import AGENTS
from dopa_ext.analysis.groups import group_runs
from dopa_ext.analysis.runs import read_runs
from dopa_ext.configuration import gin_state, user_code
from dopa_ext.policies.evaluation import evaluate
from dopa_ext.runs import migrations
from tests.support import build, metrics, train

TASK = """
import pathlib
import gymnasium as gym
import numpy as np
from lab.prices import PRICE

class Shop(gym.Env):
    '''Each episode is one step, which pays the price times the number in a data file.'''
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        count = int(pathlib.Path(__file__).with_name("count.txt").read_text())
        return np.zeros(1, np.float32), PRICE * count, True, False, {}

gym.register("Shop-v0", Shop)
"""
AGENT = """
import dopa_ext

@dopa_ext.register_agent("own")
class Mine(dopa_ext.DQNAgent):
    def action_values(self, observation):
        return 0 * super().action_values(observation) + 7
"""
CRASH = """
    def observe(self, transition):
        1 / (self.steps - 6)
        super().observe(transition)
"""
WATCH = """
import gin, dopa_ext

@gin.configurable
class Watch(dopa_ext.Hook):
    def on_iteration(self, metrics):
        pass
"""
RUN = [
    "import lab_task",
    "import lab_agent",
    "create_gym_environment.environment_name = 'Shop-v0'",
    "create_agent.agent_name = 'own'",
    "Runner.num_iterations = 1",
    "Runner.training_steps = 4",
    "Runner.evaluation_steps = 0",
    "ReplayBuffer.max_capacity = 100",
    "Agent.network = @MLP",
    "MLP.hidden_sizes = [4]",
]
LONGER = [*RUN, "Runner.num_iterations = 2"]


def forget():
    """Leaves this process as a new one would be."""
    gin_state._drop(lambda entry: gin_state._module_of(entry).startswith("lab"))
    for name in [name for name in sys.modules if name.startswith("lab")]:
        del sys.modules[name]
    AGENTS.pop("own", None)
    sys.modules["gymnasium"].registry.pop("Shop-v0", None)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    forget()


@pytest.fixture
def project(tmp_path, monkeypatch, without_xla):
    folder = tmp_path / "project"
    (folder / "lab").mkdir(parents=True)
    files = {"lab_task.py": TASK, "lab_agent.py": AGENT, "lab_watch.py": WATCH}
    for name, text in {**files, "lab/prices.py": "PRICE = 5\n", "count.txt": "2"}.items():
        (folder / name).write_text(text)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(folder)
    yield folder
    forget()


@pytest.mark.parametrize("kind", ["sync", "async", "async without an id"])
def test_a_run_knows_the_code_of_the_environments_inside_a_vector(project, kind):
    sys.path.append(str(project))
    shop = importlib.import_module("lab_task").Shop

    def create(num_envs):
        if kind in ("sync", "async"):
            return gym.make_vec("Shop-v0", num_envs, kind)
        return gym.vector.AsyncVectorEnv([shop] * num_envs)

    runner = build(*RUN[4:], create_environment_fn=create)
    runner.dry_run()
    assert {"lab_task", "lab.prices"} <= runner.config.code.keys()


def score(run):
    return evaluate(run, checkpoint="latest", episodes=1, seed=0)["mean_return"]


def value(run):
    return dopa_ext.load_policy(run).q_values(np.zeros(1, np.float32))[0]


def test_a_copied_run_opens_anywhere_with_its_own_code(project, tmp_path):
    train("run", *RUN)
    shutil.copytree(project / "run", tmp_path / "copy")
    edit(project / "lab/prices.py", "5", "500")
    edit(project / "lab_agent.py", "7", "70")
    os.chdir(tmp_path)
    assert (score("copy"), value("copy")) == (10, 7)
    assert "lab_agent" not in sys.modules
    assert "own" not in AGENTS

    os.chdir(project)  # Now this process has imported the other versions itself.
    train("new", *RUN)
    theirs = AGENTS["own"]
    assert [score("run"), value("run"), score("new"), value("new")] == [10, 7, 1000, 70]
    assert type(build(*RUN).agent) is theirs is sys.modules["lab_agent"].Mine


def test_a_saved_configuration_finds_the_runs_copies(project, tmp_path):
    train(tmp_path / "run", *RUN)
    for name in ("lab_task.py", "lab_agent.py", "lab/prices.py"):
        (project / name).unlink()
    forget()
    (tmp_path / "run/modules/count.txt").write_text("3")
    files = [tmp_path / "run/operative_config.gin"]
    runner = build("Runner.num_iterations = 2", base_dir=tmp_path / "run", files=files)
    assert [row["train_return"] for row in runner.run_experiment()] == [10, 15]


def test_an_edit_stops_a_resume_unless_it_is_allowed_or_changes_nothing(project):
    watched = ["import lab_watch", "Runner.hooks = [@Watch]"]
    train("run", *RUN, *watched)
    edit(project / "lab_agent.py", "+ 7", "+ (7)  # Seven.")
    edit(project / "lab_task.py", "Each episode", "An episode")
    edit(project / "lab_watch.py", "pass", "print(metrics)")
    train("run", *LONGER, *watched)

    edit(project / "lab/prices.py", "5", "6")
    with pytest.raises(dopa_ext.ConfigError, match=r"another version of lab/prices\.py\. "):
        train("run", *RUN, "Runner.num_iterations = 3")
    assert (project / "run/modules/lab/prices.py").read_text().endswith("PRICE = 5\n")
    train("run", *RUN, "Runner.num_iterations = 3", allow_changed_config=True)
    assert score("run") == 12


def test_a_crash_that_the_user_has_mended_resumes(project):
    (project / "lab_agent.py").write_text(AGENT + CRASH)
    with pytest.raises(ZeroDivisionError):
        train("run", *LONGER)
    edit(project / "lab_agent.py", "- 6", "+ 6")
    with pytest.raises(dopa_ext.ConfigError, match="mends a crash, pass --allow_changed_config"):
        train("run", *LONGER)
    train("run", *LONGER, allow_changed_config=True)
    assert [row["steps"] for row in metrics("run")] == [4, 8]


def test_a_copied_project_is_scored_with_its_runs_code(project, tmp_path):
    train("run", *RUN)
    copy = shutil.copytree(project, tmp_path / "copy")
    edit(project / "lab/prices.py", "5", "500")
    os.chdir(copy)
    assert score("run") == 10


def test_a_report_keeps_versions_apart_and_names_the_file(project):
    baseline = "create_agent.agent_name = 'dqn'"
    for seed in range(3):
        if seed == 2:
            edit(project / "lab_agent.py", "7", "8")
        train(f"sweep/own{seed}", *RUN, f"Runner.seed = {seed}")
        if seed:
            train(f"sweep/dqn{seed}", *RUN, baseline, f"Runner.seed = {seed}")
    runs, notes = read_runs([project / "sweep"])
    groups = {group.label: [r.name for r in group.runs["Shop-v0"]] for group in group_runs(runs)}
    assert sorted(groups.values()) == [["dqn1", "dqn2"], ["own0", "own1"], ["own2"]]
    assert sum("code of lab_agent.py=" in label for label in groups) == 2
    assert notes == ["The runs used 2 versions of lab_agent.py, which are kept apart."]


def test_a_users_own_modules_folder_is_not_overwritten(project):
    (project / "run/modules").mkdir(parents=True)
    (project / "run/modules/lab_agent.py").write_text("mine")
    with pytest.raises(dopa_ext.ConfigError, match="stays as it is"):
        train("run", *RUN)
    assert (project / "run/modules/lab_agent.py").read_text() == "mine"


def test_a_script_is_known_by_the_definitions_that_the_run_uses(project, monkeypatch):
    def run_script(text):
        (path := project / f"cell{len(os.listdir())}.py").write_text(text)
        monkeypatch.setitem(sys.modules, "__main__", main := type(sys)("__main__"))
        exec(compile(text, str(path), "exec"), vars(main))

    bindings = [each for each in RUN if each != "import lab_agent"]
    script = AGENT.replace("7", "bonus()") + "SIZE = 7\ndef bonus():\n    return SIZE\n"
    try:
        run_script(script)
        train("run", *bindings)
        run_script(script + "def plot():\n    pass\n")
        assert value("run") == 7
        run_script(script.replace("7", "8"))
        with pytest.raises(dopa_ext.ConfigError, match=r"__main__\.bonus has changed"):
            value("run")
        with pytest.raises(dopa_ext.ConfigError, match=r"another version of __main__\.bonus"):
            train("run", *bindings, "Runner.num_iterations = 2")
    finally:
        gin_state._drop(lambda entry: gin_state._module_of(entry) == "__main__")


def test_libraries_are_not_the_users_code():
    assert user_code.collect([np.mean, dopa_ext.DQNAgent, os.walk], ["gymnasium", "json"]) == {}


def test_a_stored_run_keeps_the_values_from_before_a_default_changed(project, monkeypatch):
    bindings = [*RUN[:1], *RUN[2:3], *RUN[4:]]
    train("run", *bindings, "Agent.gamma = 0.25")
    monkeypatch.setitem(migrations.FORMER_VALUES, "Agent.gamma", 0.25)
    assert train("run", *bindings, "Runner.num_iterations = 2").agent.gamma == 0.25
    assert dopa_ext.Runner(None).agent.gamma == 0.99

    # A release from before the hyperparameter existed did not state it.
    edit(saved := project / "run/operative_config.gin", "DQNAgent.gamma = 0.25\n", "")
    assert build(files=[saved]).agent.gamma == 0.25
    assert build("Agent.gamma = 0.5", files=[saved]).agent.gamma == 0.5


def test_a_module_that_hides_the_one_beside_the_gin_file_is_refused(project):
    (project / "other").mkdir()
    (project / "other/own.gin").write_text("\n".join(RUN))
    (project / "other/lab_agent.py").write_text(AGENT)
    assert type(build(files=["other/own.gin"]).agent).__name__ == "Mine"  # A copy is harmless.
    edit(project / "other/lab_agent.py", "7", "70")
    with pytest.raises(dopa_ext.ConfigError, match=r"other/lab_agent\.py lies beside"):
        build(files=["other/own.gin"])


def test_a_run_is_not_scored_without_a_library_that_it_imported(project):
    (library := project / "site-packages").mkdir()
    (library / "lab_patch.py").write_text("import lab_task\nlab_task.PRICE = 50\n")
    sys.path.append(str(library))
    train("run", *RUN, "import lab_patch")
    assert score("run") == 100
    shutil.rmtree(library)
    forget()
    assert value("run") == 7  # The policy alone needs no environment.
    with pytest.raises(dopa_ext.ConfigError, match="cannot import lab_patch"):
        score("run")
