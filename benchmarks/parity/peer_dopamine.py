"""Runs in Dopamine's environment, and saves what its code computes for each case.

python -m benchmarks.parity.peer_dopamine FOLDER CHECKOUT CASE ...
"""

import collections
import contextlib
import functools
import importlib
import importlib.metadata
import sys
from pathlib import Path
from unittest import mock

import flax
import gin
import gymnasium as gym
import jax
import numpy as np

from benchmarks.parity import inputs
from benchmarks.parity.dopamine_settings import SETTINGS
from benchmarks.parity.inputs import ACTIONS, BATCH, SCORED, SIDE

# Dopamine imports these at its start. They no longer install, and this code never calls them.
_UNUSED = ["baselines", "baselines.common", "baselines.common.atari_wrappers"]
_UNUSED += [f"tensorflow_probability{part}" for part in ("", ".substrates", ".substrates.jax")]
sys.modules.update({name: mock.MagicMock() for name in _UNUSED})


def create_agent(name, checkout):
    """Gives the agent with the first weights, and our name for each of its weights."""
    setting = SETTINGS[name]
    module = importlib.import_module(f"dopamine.{setting.module}")
    own = [f"{setting.owner}.observation_shape = {SIDE, SIDE}", f"{setting.owner}.seed = 0"]
    own += ["PrioritizedSamplingDistribution.max_capacity = 1000"]
    gin.clear_config()
    # The runner's bindings are unknown here, since no runner is imported.
    gin.parse_config([*setting.bindings(checkout), *own], skip_unknown=True)
    agent = getattr(module, setting.agent)(num_actions=ACTIONS)
    layers = sorted(agent.online_params["params"])
    names = dict(zip(layers, ("conv_0", "conv_1", "conv_2", *setting.dense_layers), strict=True))
    first = {
        layer: {
            kind: inputs.first_weight(f"{names[layer]}/{kind}", w.shape) for kind, w in both.items()
        }
        for layer, both in agent.online_params["params"].items()
    }
    # ReDo's recycler needs the frozen dictionaries that Flax used to make.
    agent.online_params = agent.target_network_params = flax.core.freeze({"params": first})
    agent.optimizer_state = agent.optimizer.init(agent.online_params)
    agent.training_steps = 1  # That is its count when its runner has stored the first step.
    return agent, names


def named(tree, names):
    layers = tree["params"].items()
    return {f"{names[k]}/{kind}": np.array(w) for k, own in layers for kind, w in own.items()}


def store(agent, episode):
    """Stores an episode, and gives the replay's key for each of its positions.

    The last frame is stored as one more step. Else Dopamine would end the episode a step early.
    """
    first = agent._replay.add_count
    for step in zip(episode.frames, episode.actions, episode.rewards, strict=False):
        agent._store_transition(*step, False)
    agent._store_transition(episode.frames[-1], 0, 0.0, episode.terminates, episode_end=True)
    steps = {frame.tobytes(): step for step, frame in enumerate(episode.frames)}
    keys = {}
    for key in range(first, agent._replay.add_count):
        newest = agent._replay._memory[key].unpack().state[..., -1]
        keys.setdefault(episode.start + steps[newest.tobytes()], key)
    return keys


def sample_at(agent, keys):
    """Makes the replay's next draw give these keys."""
    sampler = agent._replay._sampling_distribution
    if hasattr(sampler, "_sum_tree"):
        sampler._sum_tree.query = mock.Mock(return_value=np.array(keys))
    else:
        sampler._rng = mock.Mock(**{"integers.return_value": keys})


@contextlib.contextmanager
def spied(owner, name):
    """Lists what the function returns inside the block."""
    function, results = getattr(owner, name), []

    def spy(*arguments, **keywords):
        results.append(function(*arguments, **keywords))
        return results[-1]

    with mock.patch.object(owner, name, spy):
        yield results


def train(agent, names, update="train", loss_index=3):
    """Runs the agent's own training step. Its function `update` returns the loss at that index."""
    stored, keys, weights = [], {}, []

    def draw(count):
        positions = inputs.drawn_positions(stored, agent.update_horizon, count)
        sample_at(agent, [keys[position] for position in positions])

    def states_to_score():  # ReDo's own method calls a replay that Dopamine has removed.
        draw(SCORED)
        return agent._replay.sample(SCORED).state

    agent._sample_batch_for_statistics = states_to_score
    with spied(sys.modules[type(agent).__module__], update) as results:
        for episode in inputs.episodes():
            stored.append(episode)
            keys |= store(agent, episode)
            draw(BATCH)
            for _ in range(agent.update_period):
                agent._train_step()
            weights.append(named(agent.online_params, names))
    outputs = {"loss": np.array([result[loss_index] for result in results])}
    if tree := getattr(agent._replay._sampling_distribution, "_sum_tree", None):
        windows = inputs.full_windows(stored, agent.update_horizon)
        outputs["priorities"] = tree.get(np.array([keys[position] for position in windows]))
    return outputs | inputs.changes(weights)


def dqn(name, checkout):
    return train(*create_agent(name, checkout), loss_index=2)


def distributional(name, checkout):
    agent, names = create_agent(name, checkout)
    agent._replay_scheme = "prioritized"  # Its constructor loses this: see `differences`.
    return train(agent, names)


def priorities(name, checkout):
    """Trains Rainbow as it is built."""
    return {"priorities": train(*create_agent("rainbow", checkout))["priorities"]}


def iqn(name, checkout):
    """Its taus are kept as draws, for our side to use."""
    agent, taus, uniform = (
        create_agent(name, checkout),
        collections.defaultdict(list),
        jax.random.uniform,
    )

    def noted(key, shape):
        drawn = uniform(key, shape)
        jax.debug.callback(lambda x: taus[len(x)].append(np.ravel(x)), drawn, ordered=True)
        return drawn

    with mock.patch.object(jax.random, "uniform", noted):
        outputs = train(*agent)
    jax.effects_barrier()
    shaped = {f"draws/{n}": np.reshape(each, (-1, BATCH, n)) for n, each in taus.items()}
    return outputs | shaped


def iqn_at_midpoints(name, checkout):
    agent = create_agent(name, checkout)
    midpoints = (np.arange(8, dtype=np.float32)[:, None] + 0.5) / 8
    with mock.patch.object(jax.random, "uniform", return_value=jax.numpy.array(midpoints)):
        return train(*agent)


def redo(name, checkout):
    """Dopamine's recycler runs between two corrections, of the faults that `differences` shows."""
    agent, names = create_agent(name, checkout)
    recycler, kernel = agent.weight_recycler, "['params']['Dense_0']['kernel']"
    recycle = recycler.update_weights
    by_channel = np.arange(4 * 64).reshape(4, 64).T.ravel()  # The last map is 2 x 2 x 64.

    def with_rows(order, tree):
        return jax.tree_util.tree_map_with_path(
            lambda path, x: x[order] if jax.tree_util.keystr(path).endswith(kernel) else x, tree
        )

    def redraw(key, shape):
        return inputs.recycled_kernel(shape)[by_channel if shape[0] == 4 * 64 else ...]

    def corrected(activations, params, key, state):
        params, state = with_rows(by_channel, (params, state))
        with spied(recycler, "estimate_neuron_score") as scores:
            params, (adam, *rest) = recycle(activations, params, key, state)
        all_scores.append(np.concatenate(scores))
        moments = {"mu": flax.core.unfreeze(adam.mu), "nu": flax.core.unfreeze(adam.nu)}
        for moment in moments.values():
            for layer, score in zip(recycler.reset_layers, scores, strict=True):
                moment["params"][layer]["bias"] *= score > recycler.dead_neurons_threshold
        adam = adam._replace(**{k: flax.core.freeze(moment) for k, moment in moments.items()})
        return with_rows(np.argsort(by_channel), (params, (adam, *rest)))

    all_scores, recycler.update_weights = [], corrected
    initializer = mock.Mock(return_value=redraw)
    recyclers = sys.modules[type(recycler).__module__]
    with mock.patch.object(
        recyclers, "nn", mock.Mock(**{"initializers.xavier_uniform": initializer})
    ):
        outputs = train(agent, names, "get_gradients", loss_index=0)
    outputs["scores"] = np.array(all_scores)
    outputs["chosen"] = outputs["scores"] <= recycler.dead_neurons_threshold
    for slot, moment in (("mean", "mu"), ("square", "nu")):
        for weight, values in named(getattr(agent.optimizer_state[0], moment), names).items():
            outputs[f"{weight}/{slot}"] = values
    return outputs


def recycled_channel(name, checkout):
    """Recycles channel 5 of the last convolution alone, with no correction."""
    agent, _ = create_agent("redo", checkout)
    agent._sample_batch_for_statistics = lambda: np.zeros((1, SIDE, SIDE, 4))
    activations = jax.tree.map(
        np.ones_like, flax.core.unfreeze(agent.get_intermediates(agent.online_params))
    )
    activations["Conv_2_act"]["__call__"][0][..., 5] = 0
    ones = jax.tree.map(np.ones_like, agent.optimizer_state)
    params, (adam, *_) = agent.weight_recycler.update_weights(
        activations, agent.online_params, jax.random.key(0), ones
    )
    return {
        "zeroed rows": np.flatnonzero(~np.any(params["params"]["Dense_0"]["kernel"], axis=1)),
        "bias moment": np.array(adam.mu["params"]["Conv_2"]["bias"][5:6]),
    }


def replay(name, checkout):
    agent, _ = create_agent("rainbow", checkout)
    keys, stored = {}, inputs.episodes()
    for episode in stored:
        keys |= store(agent, episode)
    sample_at(agent, chosen := [keys[position] for position in inputs.full_windows(stored, 3)])
    batch = agent._replay.sample(len(chosen))
    return {
        "stacks": batch.state,
        "next stacks": batch.next_state[~batch.is_terminal],
        "action": batch.action,
        "reward": batch.reward,
        "discount": agent.cumulative_gamma * ~batch.is_terminal,
    }


def episode_end(name, checkout):
    """Stores nine steps as Dopamine's runner does. Step t shows t + 1, and pays 1."""
    agent, _ = create_agent("rainbow", checkout)
    for step in range(9):
        agent._store_transition(
            np.full((SIDE, SIDE), step + 1), 0, 1.0, step == 8, episode_end=step == 8
        )
    kept = [element.unpack() for element in agent._replay._memory.values()]
    return {
        "stacks": np.array([element.state[0, 0] for element in kept]),
        "reward": np.array([element.reward for element in kept]),
        "terminal": np.array([element.is_terminal for element in kept]),
    }


def atari(name, checkout, game):
    gin.clear_config()
    env = importlib.import_module("dopamine.discrete_domains.atari_lib").create_atari_environment(
        game
    )
    # Dopamine never seeds its emulator. This is the number that ours derives from the seed.
    seed = gym.utils.seeding.np_random(inputs.ATARI_SEED)[0].integers(2**31)
    env.environment.unwrapped.ale.setInt("random_seed", int(seed))
    env.environment.unwrapped.load_game()
    return inputs.play_atari(env.reset, lambda action: env.step(action)[:3], env.action_space.n)


CASES = {
    **dict.fromkeys(("dqn_mse", "dqn_huber"), dqn),
    **dict.fromkeys(("rainbow", "full_rainbow", "quantile"), distributional),
    "iqn": iqn,
    "fqf_quantiles": iqn_at_midpoints,
    "redo": redo,
    "replay": replay,
    **{g.lower(): functools.partial(atari, game=g) for g in ("Breakout", "Pong", "Seaquest")},
    "dopamine_priorities": priorities,
    "dopamine_recycling": recycled_channel,
    "dopamine_episode_end": episode_end,
}

if __name__ == "__main__":
    folder, checkout, *chosen = sys.argv[1:]
    gin.add_config_file_search_path(checkout)
    packages = ("dopamine-rl", "jax", "flax", "optax", "ale-py")
    source = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    source += ", with Dopamine's gin files" * bool(checkout)
    for case in chosen:
        outputs = CASES[case](case, Path(checkout) if checkout else None)
        np.savez(Path(folder, f"{case}.npz"), source=source, **outputs)
