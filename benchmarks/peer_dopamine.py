"""Prints Dopamine's training steps a second. speed.py runs it in Dopamine's environment."""

import sys
import time
from unittest import mock

# These settings of Dopamine's JAX Atari files differ from the classes' defaults.
CASES = {
    "dqn_pong": ("jax_dqn", "JaxDQNAgent", [], 6.25e-5, 1.5e-4),
    "rainbow_pong": ("jax_rainbow", "JaxRainbowAgent", ["update_horizon = 3"], 6.25e-5, 1.5e-4),
    "der_pong": (None, "JaxDQNAgent", ["update_horizon = 10", "update_period = 1"], 1e-4, 1.5e-4),
    "iqn_pong": (
        "jax_implicit_quantile",
        "JaxImplicitQuantileAgent",
        ["update_horizon = 3", "num_tau_samples = 64", "num_tau_prime_samples = 64"],
        5e-5,
        3.125e-4,
    ),
}
CASES["dqn_minatar"] = CASES["dqn_minatar_dense"] = CASES["dqn_pong"]
CASES["rainbow_minatar"] = CASES["rainbow_pong"]
ON_MINATAR = ["observation_shape = (10, 10, 4)", "stack_size = 1", "target_update_period = 1000"]


def minatar_network(case: str, output_type):
    """Gives Dopamine's own MinAtar network, or DQN's with Young and Tian's dense layer."""
    from dopamine.labs.environments.minatar import minatar_env
    from flax import linen

    class WithDenseLayer(linen.Module):
        num_actions: int

        @linen.compact
        def __call__(self, x):
            features = linen.relu(linen.Conv(16, (3, 3))(x.astype("float32"))).ravel()
            hidden = linen.relu(linen.Dense(128)(features))
            return output_type(linen.Dense(self.num_actions)(hidden))

    return {
        "dqn_minatar": minatar_env.MinatarDQNNetwork,
        "rainbow_minatar": minatar_env.MinatarRainbowNetwork,
        "dqn_minatar_dense": WithDenseLayer,
    }[case]


def few_pixels(output_type):
    """Gives a network that reads every 21st pixel, as our convolution of that stride does."""
    from flax import linen

    class FewPixels(linen.Module):
        num_actions: int

        @linen.compact
        def __call__(self, x):
            return output_type(linen.Dense(self.num_actions)(x[::21, ::21].ravel() / 255))

    return FewPixels


def playing(agent, env):
    while True:
        action = agent.begin_episode(env.reset())
        while True:
            observation, reward, terminal, _ = env.step(action)
            yield
            if env.game_over:
                break
            action = agent.step(reward, observation)
        agent.end_episode(reward, terminal)


def der(env):
    from dopamine.labs.atari_100k.atari_100k_rainbow_agent import Atari100kRainbowAgent

    return Atari100kRainbowAgent(env.action_space.n, seed=0)


def playing_as_the_lab(agent, env):
    """The agent of labs/atari_100k has other methods than the rest, and takes a batch of one."""
    while True:
        agent.reset_all(env.reset()[None])
        env.game_over = False
        while not env.game_over:
            action = int(agent.step()[0])
            observation, reward, terminal, _ = env.step(action)
            agent.log_transition(observation, action, reward, terminal, env.game_over)
            yield


def main(case: str, seconds: str) -> None:
    # Dopamine imports these at its start; they no longer install, and these agents never call them.
    unused = ["baselines", "baselines.common", "baselines.common.atari_wrappers"]
    unused += [f"tensorflow_probability{part}" for part in ("", ".substrates", ".substrates.jax")]
    sys.modules.update({name: mock.MagicMock() for name in unused})
    import gin
    import jax
    from dopamine.discrete_domains import atari_lib, run_experiment

    name, cls, own, rate, epsilon = CASES[case.removesuffix("_host")]
    own = [*own, "seed = 0", "min_replay_history = 1000", "epsilon_decay_period = 1"]
    own += ON_MINATAR * (on_minatar := "minatar" in case)
    capacity = 100_000 if on_minatar else 1_000_000
    gin.parse_config(
        [
            *(f"{cls}.{binding}" for binding in own),
            f"create_optimizer.learning_rate = {rate}",
            f"create_optimizer.eps = {epsilon}",
            f"ReplayBuffer.max_capacity = {capacity}",
            "ReplayBuffer.batch_size = 32",
            f"PrioritizedSamplingDistribution.max_capacity = {capacity}",
        ]
    )
    if case.endswith("_host"):
        gin.bind_parameter(f"{cls}.network", few_pixels(atari_lib.DQNNetworkType))
    if on_minatar:
        from dopamine.labs.environments.minatar import minatar_env

        gin.bind_parameter(f"{cls}.network", minatar_network(case, atari_lib.DQNNetworkType))
        env = minatar_env.create_minatar_env("breakout")
    else:
        env = atari_lib.create_atari_environment("Pong")
    agent = run_experiment.create_agent(None, env, agent_name=name) if name else der(env)
    if name == "jax_rainbow":  # Its base class resets the scheme, and it would set no priorities.
        agent._replay_scheme = "prioritized"
    steps = playing(agent, env) if name else playing_as_the_lab(agent, env)

    def play(count: int) -> None:
        for _ in range(count):
            next(steps)

    def updates() -> int:
        return int(jax.block_until_ready(agent.optimizer_state)[0].count)

    while updates() < 4:
        play(4)
    first, start = updates(), time.perf_counter()
    while time.perf_counter() < start + float(seconds):
        play(4)
    print(agent.update_period * (updates() - first) / (time.perf_counter() - start))


if __name__ == "__main__":
    main(*sys.argv[1:])
