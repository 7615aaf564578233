"""Our side of the comparisons with Dopamine's agents, replay and Atari."""

from unittest import mock

import numpy as np

import dopa_ext
from benchmarks.parity import inputs
from benchmarks.parity.dopamine_settings import SETTINGS
from benchmarks.parity.inputs import SIDE, Arrays, Episode
from benchmarks.parity.runners import Trial, build, last_loss, set_weights
from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf
from dopa_ext.core.specs import Transition
from dopa_ext.envs.atari import create_atari_environment
from dopa_ext.networks.affine import affine_layers
from dopa_ext.replay.buffer import ReplayBuffer
from dopa_ext.replay.sum_tree import SumTree

# The game only gives the spaces, which have four actions.
GAME = [
    "create_atari_environment.game_name = 'Breakout'",
    f"AtariPreprocessing.screen_size = {SIDE}",
]
# These are the values of Dopamine's IQN. FQF's proposal stays as it starts.
FQF_AS_IQN = [
    "include 'configs/common/atari.gin'",
    "create_agent.agent_name = 'fqf'",
    "FQFAgent.network = @NatureCNN",
    "FQFAgent.update_horizon = 3",
    "FQFAgent.min_replay_history = 0",
    "FQFAgent.target_update_period = 24",
    "FQFAgent.num_fractions = 8",
    "FQFAgent.kappa = 1.0",
    "FQFAgent.quantile_embedding_dim = 64",
    "FQFAgent.fraction_learning_rate = 0",
    "Adam.learning_rate = 5e-5",
    "Adam.epsilon = 3.125e-4",
    f"ReplayBuffer.batch_size = {inputs.BATCH}",
    "ReplayBuffer.max_capacity = 1000",
]


def translated(trial: Trial, *more: str) -> dopa_ext.Agent:
    return build(trial, [*SETTINGS[trial.name].bindings(trial.checkout), *GAME, *more]).agent


def store(agent: dopa_ext.Agent, episode: Episode) -> None:
    frames, steps = episode.frames[:, None, :, :, None], len(episode.actions)
    for t in range(steps):
        last, row = np.array([t == steps - 1]), slice(t, t + 1)
        ends = last & episode.terminates, last & (not episode.terminates)
        now, later = {"picture_0": frames[t]}, {"picture_0": frames[t + 1]}
        agent.store(Transition(now, episode.actions[row], episode.rewards[row], *ends, later, {}))


def train(agent: dopa_ext.Agent) -> Arrays:
    """Runs the agent's own training step, with the positions of each batch given."""
    stored, losses, weights = [], [], []

    def drawn(count):
        return inputs.drawn_positions(stored, agent.update_horizon, count)

    with (
        mock.patch.object(ReplayBuffer, "draw_uniform", lambda _, rng, count: drawn(count)),
        mock.patch.object(SumTree, "find", lambda _, targets: drawn(len(targets))),
    ):
        for episode in inputs.episodes():
            stored.append(episode)
            store(agent, episode)
            for _ in range(agent.update_period):
                agent.observe(None)
            losses.append(last_loss(agent))
            weights.append(agent.weights.get_state())
    outputs = {"loss": np.array(losses), **inputs.changes(weights)}
    if agent.replay_scheme == "prioritized":
        windows = inputs.full_windows(stored, agent.update_horizon)
        outputs["priorities"] = agent.sampler.get_state()["priorities"][windows]
    return outputs


def plain(trial: Trial) -> Arrays:
    return train(translated(trial))


def quantile(trial: Trial) -> Arrays:
    """Dopamine's QR-DQN computes importance weights only after its step, so they are all 1."""
    return train(translated(trial, "Priorities.importance_exponent = 0"))


def iqn(trial: Trial) -> Arrays:
    agent = translated(trial)

    def taus(shape):
        return tf.gather(trial.reference[f"draws/{shape[1]}"], agent.updates - 1)

    with mock.patch.object(noise, "uniform", taus):
        return train(agent)


def fqf_quantiles(trial: Trial) -> Arrays:
    agent = build(trial, [*FQF_AS_IQN, *GAME]).agent
    proposal = {n: 0 * w for n, w in agent.weights.get_state().items() if "proposal" in n}
    set_weights(agent, proposal)
    return {name: values for name, values in train(agent).items() if name not in proposal}


def redo(trial: Trial) -> Arrays:
    agent, select = translated(trial), dopa_ext.NeuronRecycler.select
    for layer in affine_layers(agent.model):
        layer.kernel_initializer = lambda shape, dtype: inputs.recycled_kernel(shape)
    scores, chosen = [], []

    def noted(recycler, own):
        scores.append(own)
        chosen.append(select(recycler, own))
        return chosen[-1]

    with mock.patch.object(dopa_ext.NeuronRecycler, "select", noted):
        outputs = train(agent)
    for name, layers in (("scores", scores), ("chosen", chosen)):
        outputs[name] = np.concatenate(layers).reshape(4, -1)  # It recycles four times.
    for weight, slots in agent.learner.slots.items():
        outputs |= {f"{weight}/{slot}": slots[slot].numpy() for slot in ("mean", "square")}
    return outputs


def replay(trial: Trial) -> Arrays:
    agent, stored = translated(trial._replace(name="rainbow")), inputs.episodes()
    for episode in stored:
        store(agent, episode)
    batch = agent.replay.batch(inputs.full_windows(stored, 3))
    return {
        "stacks": batch.observation["picture_0"],
        "next stacks": batch.next_observation["picture_0"][batch.discount > 0],
        "action": batch.action,
        "reward": batch.reward,
        "discount": batch.discount,
    }


def atari(trial: Trial) -> Arrays:
    dopa_ext.load_gin_configs("configs/common/atari.gin", trial.planted)
    env, seeds = create_atari_environment(trial.name), iter([inputs.ATARI_SEED])
    return inputs.play_atari(
        lambda: env.reset(seed=next(seeds, None))[0],
        lambda action: env.step(action)[:3],
        env.action_space.n,
    )
