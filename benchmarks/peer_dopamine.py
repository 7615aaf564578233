"""Prints Dopamine's training steps a second on Pong. speed.py runs it in Dopamine's environment."""

import sys
import time
from unittest import mock

# The settings of Dopamine's JAX Atari files, where they differ from the classes' defaults.
CASES = {
    "dqn_pong": ("jax_dqn", "JaxDQNAgent", [], 6.25e-5, 1.5e-4),
    "rainbow_pong": ("jax_rainbow", "JaxRainbowAgent", ["update_horizon = 3"], 6.25e-5, 1.5e-4),
    "iqn_pong": (
        "jax_implicit_quantile",
        "JaxImplicitQuantileAgent",
        ["update_horizon = 3", "num_tau_samples = 64", "num_tau_prime_samples = 64"],
        5e-5,
        3.125e-4,
    ),
}


def few_pixels(output_type):
    """A network on every 21st pixel of each frame, as our convolution of that stride sees them."""
    from flax import linen

    class FewPixels(linen.Module):
        num_actions: int

        @linen.compact
        def __call__(self, x):
            return output_type(linen.Dense(self.num_actions)(x[::21, ::21].ravel() / 255))

    return FewPixels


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
    gin.parse_config(
        [
            *(f"{cls}.{binding}" for binding in own),
            f"create_optimizer.learning_rate = {rate}",
            f"create_optimizer.eps = {epsilon}",
            "ReplayBuffer.max_capacity = 1_000_000",
            "ReplayBuffer.batch_size = 32",
            "PrioritizedSamplingDistribution.max_capacity = 1_000_000",
        ]
    )
    if case.endswith("_host"):
        gin.bind_parameter(f"{cls}.network", few_pixels(atari_lib.DQNNetworkType))
    env = atari_lib.create_atari_environment("Pong")
    agent = run_experiment.create_agent(None, env, agent_name=name)
    action = agent.begin_episode(env.reset())

    def play(steps: int) -> None:
        nonlocal action
        for _ in range(steps):
            observation, reward, terminal, _ = env.step(action)
            if env.game_over:
                agent.end_episode(reward, terminal)
                action = agent.begin_episode(env.reset())
            else:
                action = agent.step(reward, observation)

    def updates() -> int:
        return int(jax.block_until_ready(agent.optimizer_state)[0].count)

    while updates() < 4:
        play(4)
    first, start = updates(), time.perf_counter()
    while time.perf_counter() < start + float(seconds):
        play(4)
    print(4 * (updates() - first) / (time.perf_counter() - start))


if __name__ == "__main__":
    main(*sys.argv[1:])
