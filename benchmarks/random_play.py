"""Writes a random player's episodes as a Minari data set, for the benchmarks that need one."""

import itertools
from pathlib import Path

import numpy as np

from dopa_ext.datasets import minari_format
from dopa_ext.datasets.episodes import RecordedEpisode


def write_random_play(folder: Path, env, steps: int, distinct: int) -> Path:
    """Writes whole episodes, `steps` or a few more in all. After `distinct` steps they repeat."""
    env.action_space.seed(0)
    episodes = []
    while sum(len(each.rewards) for each in episodes) < distinct:
        seen, rows = [env.reset(seed=len(episodes))[0]], []
        while not (rows and any(rows[-1][2:])):
            observation, *outcome, _ = env.step(action := env.action_space.sample())
            seen.append(observation)
            rows.append((action, *outcome))
        episodes.append(RecordedEpisode(np.array(seen), *map(np.array, zip(*rows, strict=True))))

    def repeated():
        left = steps
        for episode in itertools.cycle(episodes):
            yield episode
            if (left := left - len(episode.rewards)) <= 0:
                return

    folder.mkdir()
    minari_format.write(
        folder / "data", folder, env.observation_space, env.action_space, repeated()
    )
    return folder
