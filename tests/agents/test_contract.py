"""What holds for every registered agent, with each kind of action that it takes."""

import numpy as np
import pytest

import dopa_ext
from dopa_ext.agents.bases.actor_critic import ActorCriticAgent
from dopa_ext.agents.bases.policy_gradient import PolicyGradientAgent
from dopa_ext.agents.bases.replay_agent import ReplayAgent
from tests import support
from tests.support import SHIPPED, tiny, train

CONTINUOUS = "Matching.continuous = True"
SLOW = pytest.mark.slow


def variants():
    """The quick ones have the most options on."""
    for name, cls in SHIPPED.items():
        if not issubclass(cls, ActorCriticAgent):
            yield pytest.param(name, [], id=name, marks=() if name == "pqn" else SLOW)
        if issubclass(cls, ActorCriticAgent | PolicyGradientAgent):
            yield pytest.param(name, [CONTINUOUS], id=f"{name}-continuous", marks=SLOW)
    recurrent = ["PPOAgent.recurrent = True", "RecurrentCore.size = 16"]
    yield pytest.param("ppo", recurrent, id="ppo-lstm", marks=SLOW)
    normalizers = ["PPOAgent.normalize_observations = True", "PPOAgent.normalize_rewards = True"]
    gru = [*recurrent, "RecurrentCore.cell = 'gru'", "PPOAgent.value_network = @MLP", CONTINUOUS]
    yield pytest.param("ppo", [*gru, *normalizers], id="ppo-gru-continuous-normalised")
    parts = ["double_dqn = True", "dueling = True", "noisy = True", "update_horizon = 2"]
    parts += ["replay_scheme = 'prioritized'", "noise_sigma = 0.5"]
    recycled = ["ReplayAgent.recycler = @NeuronRecycler", "NeuronRecycler.reset_period = 25"]
    six = [*(f"ValueAgent.{part}" for part in parts), *recycled]
    for name in ("rainbow", "fqf", "drqn"):
        yield pytest.param(name, six, id=f"{name}-all-options")
    drifting = ["TD3Agent.exploration = 'ornstein_uhlenbeck'", *recycled, CONTINUOUS]
    yield pytest.param("td3", drifting, id="td3-drifting-recycled")
    yield pytest.param(
        "crossq", [*recycled, "BatchRenorm.warm_up = 90", CONTINUOUS], id="crossq-all"
    )
    hard = ["SACAgent.target_update_period = 7", "SACAgent.bootstrap_action = 'target_mean'"]
    yield pytest.param("sac", [*hard, *recycled, CONTINUOUS], id="sac-all", marks=SLOW)
    apart = ["value_network = @MLP", "value_optimizer = @KFAC", "value_updates = 2"]
    apart = [f"ACKTRAgent.{binding}" for binding in [*apart, "target_kl = 0.01"]]
    yield pytest.param("acktr", [*apart, CONTINUOUS], id="acktr-two-optimizers")


every_agent = pytest.mark.parametrize(("name", "options"), list(variants()))


@pytest.mark.slow
@every_agent
def test_learns_to_match_a_cue(name, options, tmp_path):
    steps = 1500 if issubclass(SHIPPED[name], ReplayAgent) else 8000
    length = [f"Runner.training_steps = {steps}", "Runner.num_envs = 4"]
    train(tmp_path, *tiny(name), *options, *length)
    policy = dopa_ext.load_policy(tmp_path)
    for cue, observation in enumerate(np.eye(2, dtype=np.float32)):
        policy.reset()
        if CONTINUOUS in options:
            assert policy.act(observation) == pytest.approx([1 + 2 * cue], abs=0.4)
        else:
            assert policy.act(observation) == cue


@every_agent
@pytest.mark.usefixtures("without_xla")
def test_stopping_and_evaluating_change_nothing_and_nothing_retraces(name, options, tmp_path):
    bindings = [*tiny(name), *options, "Runner.num_iterations = 2", "Runner.num_envs = 2"]
    bindings += ["Agent.stack_size = 2", "Matching.truncates = True", "Runner.training_steps = 150"]
    bindings.append("MLP.hidden_sizes = [8]")  # Each layer is traced up to fifteen times.
    if issubclass(SHIPPED[name], ReplayAgent):
        bindings.append("ReplayBuffer.max_capacity = 110")
    with support.spied_traces() as traced:
        dopa_ext.load_gin_configs([], bindings)
        runner = dopa_ext.Runner(tmp_path / "plain")
        traced.reset_mock()  # A recycler traces the network once, to find its layers.
        runner.run_experiment()
    # Acting, learning, at most two helpers, and the gradient's norm beside a recycler.
    assert 2 <= traced.call_count <= 4 + (runner.agent.plasticity is not None)

    bindings.append("Runner.evaluation_steps = 10")
    # After one evaluation; within an episode, a rollout and a period; after the replay wrapped.
    support.train_until_stopped(tmp_path / "stopped", *bindings, calls=75 + 12 + 38)
    train(tmp_path / "stopped", *bindings)

    np.testing.assert_equal(*(support.weights(tmp_path / run) for run in ("plain", "stopped")))
    plain, stopped = support.metrics(tmp_path / "plain"), support.metrics(tmp_path / "stopped")
    assert [row["eval_episodes"] for row in stopped] == [4, 4]
    assert plain == [{**row, "eval_return": None, "eval_episodes": 0} for row in stopped]
