"""Valid gin means what it means in gin, and the saved file repeats the run."""

import gin
import gymnasium as gym
import pytest

import dopa_ext
from dopa_ext.compute.backend import keras
from dopa_ext.configuration.files import read_statements
from tests import support
from tests.support import assert_same_run, build, quick, refusal, run, train, without

pytestmark = pytest.mark.usefixtures("without_xla")


def unregistered_torso(width=3, table=None):
    return keras.layers.Dense(width + sum(table or ()))


@gin.configurable
def make_width(width=1):
    return width


@gin.configurable
def make_wrappers(steps=9):
    return [lambda env: gym.wrappers.TimeLimit(env, steps)]


HERE = "tests.configuration.test_gin_syntax"
NETWORK = f"import {HERE}\nAgent.network = @{HERE}.unregistered_torso\n"
WIDTH = f"{HERE}.unregistered_torso.width"
FILES = {
    "dynamic registration": """from __gin__ import dynamic_registration
        import dopa_ext
        from tests.configuration import test_gin_syntax
        dopa_ext.DQNAgent.network = @test_gin_syntax.unregistered_torso
        test_gin_syntax.unregistered_torso.width = 5""",
    "alias": f"import {HERE} as m\nAgent.network = @m.unregistered_torso\n"
    "m.unregistered_torso:\n  width = 5",
    "macro as a key": f"{NETWORK}N = 2\n{HERE}.unregistered_torso.table = {{%N: 1}}",
    "macro in full": f"{NETWORK}G/macro.value = 5\n{WIDTH} = %G",
    "macro by reference": f"{NETWORK}a/G = 5\n{WIDTH} = @a/G/gin.macro()",
    "singleton": f"{NETWORK}{WIDTH} = @one/singleton()\none/singleton.constructor = @make_width\n"
    "make_width.width = 5",
    "singleton for the Runner": f"{NETWORK}{WIDTH} = 5\nRunner.wrappers = @one/singleton()\n"
    "one/singleton.constructor = @make_wrappers\nmake_wrappers.steps = 2",
}


@pytest.mark.parametrize("kind", FILES)
def test_it_trains_and_its_saved_file_repeats_the_run(kind, tmp_path):
    short = without(quick("dqn"), "MLP")
    (tmp_path / "a.gin").write_text("\n".join([*short, "Runner.training_steps = 8", FILES[kind]]))
    train(tmp_path / "first", files=[tmp_path / "a.gin"])
    assert support.weights(tmp_path / "first")["own_0/kernel"].shape == (2, 5)
    train(tmp_path / "second", files=[tmp_path / "first/operative_config.gin"])
    assert_same_run(tmp_path / "first", tmp_path / "second")


@pytest.mark.parametrize(
    "value",
    [
        "-1e-3",
        "1e+3",
        "0x1f",
        "1_000",
        ".5",
        "(1)",
        "(1,)",
        "'a' \"b\"",
        r"r'\d true'",
        "b'x'",
        "'#+'",
        "{'a': [None, (True,)],}",
        "'''a\nb'''",
    ],
)
def test_a_value_is_what_gins_own_parser_reads(value):
    assert read_statements([], [f"a.b = {value}"])[0].value == gin.config.parse_value(value)


@pytest.mark.slow
def test_a_third_partys_class_is_named_without_glue_also_in_workers_and_evaluate(tmp_path):
    path = "gymnasium.wrappers.TimeLimit"
    limit = [f"Runner.wrappers = [@{path}]", f"{path}.max_episode_steps = 2"]
    train(tmp_path, *quick("dqn"), *limit, "Runner.num_envs = 2", "Runner.num_workers = 1")
    assert support.metrics(tmp_path)[0]["train_episodes"] == 100
    assert '"lengths": [2]' in run("evaluate", "--base_dir", tmp_path, "--episodes", 1).stdout
    assert "nothing configurable is named" in refusal(
        *quick("dqn"), "Runner.wrappers = [@TimeLimit]"
    )


def test_evaluation_needs_no_hook_of_the_training_script(tmp_path):
    @gin.configurable
    class OnlyHere(dopa_ext.Hook):
        level: int = 1

        def close(self):
            pass

    train(tmp_path, *quick("dqn"), "Runner.hooks = [@OnlyHere]", "Runner.training_steps = 8")
    assert "OnlyHere.level" in (tmp_path / "operative_config.gin").read_text()
    result = run("evaluate", "--base_dir", tmp_path, "--episodes", 1)
    assert (result.returncode, result.stderr) == (0, "")


def rates(agent):
    return [learner.optimizer.learning_rate for learner in agent.learners]


def test_each_optimizer_binds_apart_and_a_resume_sees_the_change(tmp_path):
    apart = [*quick("td3"), "Runner.training_steps = 2", "actor/Adam.learning_rate = 0.25"]
    assert rates(train(tmp_path, *apart).agent) == [0.25, 0.005]
    saved = [tmp_path / "operative_config.gin"]
    assert rates(build("Adam.learning_rate = 0.5", files=saved).agent) == [0.25, 0.5]
    for changed in (apart[:-1], [*apart, "critic/Adam.learning_rate = 1e-3"]):
        with pytest.raises(
            dopa_ext.ConfigError, match=r"/Adam.learning_rate: .* -> .*\n.*operative_config.gin"
        ):
            train(tmp_path, *changed)
    both = ["actor/Adam.learning_rate = 0.25", "critic/Adam.learning_rate = 0.5"]
    assert rates(build(*both, files=["configs/td3/pendulum.gin"]).agent) == [0.25, 0.5]
    assert "in the scope 'actor'" in refusal(*quick("dqn"), both[0])


def test_fqfs_fraction_optimizer_binds_by_scope(caplog):
    scoped = ["fractions/RMSProp.learning_rate = 0.25", "fractions/RMSProp.centered = True"]
    agent = build(*scoped, "Adam.learning_rate = 0.5", files=["configs/fqf/cartpole.gin"]).agent
    rule = agent.fraction_learner.optimizer
    assert (rates(agent), rule.centered, rule.epsilon) == ([0.5, 0.25], True, 1e-10)
    assert "fraction_learning_rate is idle, because of fractions/RMSProp" in caplog.text
    own = ["FQFAgent.fraction_optimizer = @Adam", "Adam.beta1 = 0.5", "fractions/Adam.beta2 = 0.5"]
    rule = build(*quick("fqf"), *own).agent.fraction_learner.optimizer
    assert (rule.learning_rate, rule.beta1, rule.beta2) == (2e-5 / 16, 0.5, 0.5)
