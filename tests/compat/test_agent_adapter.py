import gin
import pytest

import dopa_ext
from tests.support import metrics, refusal, train, train_until_stopped

ADAPTED = [
    "import tests.tasks",
    "Runner.create_environment_fn = @Counter",
    "Runner.create_agent_fn = @dopamine_agent",
    "dopamine_agent.create_agent_fn = @Diarist",
    "Runner.training_steps = 2",
    "Runner.evaluation_steps = 1",
    "Runner.num_iterations = 1",
]


@gin.configurable
class Diarist:
    def __init__(self, sess, environment, summary_writer=None, resumes=True):
        self.calls, self.last_action, self.resumes = [], environment.action_space.n - 1, resumes

    def begin_episode(self, observation):
        self.calls.append(("begin", self.eval_mode, observation.tolist()))
        return self.last_action

    def step(self, reward, observation):
        self.calls.append(("step", reward, observation.tolist()))
        return self.last_action

    def end_episode(self, reward, terminal):
        self.calls.append(("end", reward, terminal))

    def bundle_and_checkpoint(self, checkpoint_dir, iteration_number):
        return {"calls": self.calls, "iteration": iteration_number}

    def unbundle(self, checkpoint_dir, iteration_number, bundle):
        self.calls = bundle["calls"]
        return self.resumes and bundle["iteration"] == iteration_number


@gin.configurable
class OlderDiarist(Diarist):
    def end_episode(self, reward):
        self.calls.append(("end", reward))


def iteration(*end):
    steps = [("step", 1, [1]), ("step", 1, [2]), ("end", 1, *end)]
    return [("begin", False, [0]), *steps, ("begin", True, [0]), *steps]


@pytest.mark.parametrize(
    ("binding", "end"),
    [
        ("Counter.truncates = False", [True]),
        ("Counter.truncates = True", [False]),
        ("dopamine_agent.create_agent_fn = @OlderDiarist", []),
    ],
)
def test_the_calls_are_dopamines(binding, end, tmp_path):
    assert train(tmp_path, *ADAPTED, binding).agent.inner.calls == iteration(*end)
    assert [metrics(tmp_path)[0][key] for key in ("steps", "eval_return")] == [3, 3]


def test_it_resumes_at_the_last_iteration_boundary(tmp_path):
    train_until_stopped(tmp_path, *ADAPTED, "Runner.num_iterations = 3", calls=8)
    agent = train(tmp_path, *ADAPTED, "Runner.num_iterations = 3").agent
    assert agent.inner.calls == iteration(True) * 3


def test_a_failed_unbundle_never_restarts_silently(tmp_path):
    train(tmp_path, *ADAPTED, "Diarist.resumes = False")
    with pytest.raises(dopa_ext.RunError, match="cannot resume"):
        train(tmp_path, *ADAPTED, "Diarist.resumes = False", "Runner.num_iterations = 2")


def test_what_the_protocol_cannot_do_is_refused(tmp_path):
    assert "one environment" in refusal(*ADAPTED, "Runner.num_envs = 2")
    assert "no effect" in refusal(*ADAPTED, "Agent.gamma = 0.5")
    for binding in ("Runner.keep_every = 1", "Runner.init_from = 'a'"):
        assert "keeps its own" in refusal(*ADAPTED, binding)
    train(tmp_path, *ADAPTED)
    with pytest.raises(dopa_ext.ConfigError, match="keeps its own weights"):
        dopa_ext.load_policy(tmp_path)
