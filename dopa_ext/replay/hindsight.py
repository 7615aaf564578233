"""Hindsight experience replay (Andrychowicz et al., 2017), applied as each batch is drawn."""

import dataclasses
from typing import Literal

import gin
import numpy as np

from dopa_ext.core.errors import ContractError
from dopa_ext.core.hyperparameters import Count, Hyperparameters
from dopa_ext.core.specs import PartSpec, Transition
from dopa_ext.envs.goals import Goals
from dopa_ext.replay.storage import Layout, Storage

# This extra holds the goal achieved after the step, since replay keeps no observation after a
# termination.
_ACHIEVED = "achieved_goal"
_BATCHES_BETWEEN_CHECKS = 200
_MIN_ENDINGS_AT_GOAL = 3


@gin.configurable
class Hindsight(Hyperparameters):
    """Relabels transitions with goals that their episode reached (Andrychowicz et al., 2017)."""

    goals: Goals = dataclasses.field(kw_only=False)
    n_sampled_goal: Count = 4  # The paper's k. The share k / (k + 1) of a batch gets another goal.
    # Where a new goal comes from. 'future' takes the goal achieved at a uniformly drawn step from
    # this one on, and 'final' that of the episode's last step.
    strategy: Literal["future", "final"] = "future"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._ends = np.zeros(0, np.int64)  # Each slot has the position of its episode's end.
        self._seen, self._batches = 0, -1
        # The rest serves a task without compute_terminated. For each slot it keeps the reward that
        # reaching the goal would pay. It also keeps the newest position that reached its goal and
        # terminated, and the newest that reached it and went on.
        self._reward_at_goal = np.zeros(0, np.float32)
        self._ended_at_goal = self._stayed_at_goal = -1

    def extended(self, layout: Layout) -> Layout:
        width = self.goals.achieved.stop - self.goals.achieved.start
        return layout._replace(extras={**layout.extras, _ACHIEVED: PartSpec((width,), "float32")})

    def with_achieved(self, step: Transition) -> Transition:
        achieved = step.next_observation["vector"][:, self.goals.achieved]
        return step._replace(extras={**step.extras, _ACHIEVED: achieved})

    def draw(
        self, storage: Storage, positions: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Gives the rows of `positions` that get a new goal, and those goals.

        The steps must belong to finished episodes.
        """
        self._catch_up(storage)
        self._batches += 1
        if self._checking():
            self._check_rewards(storage, np.unique(positions))
            if not (self.goals.tells_terminations or self._ends_at_goal(storage)):
                self._check_terminations(storage)
        share = self.n_sampled_goal / (self.n_sampled_goal + 1)
        rows = np.flatnonzero(rng.random(len(positions)) < share)
        sources = self._ends[positions[rows] % storage.size]
        if self.strategy == "future":
            later = (sources - positions[rows]) // storage.stride
            sources = sources - rng.integers(np.maximum(later, 0) + 1) * storage.stride
        return rows, storage.fields[_ACHIEVED][sources % storage.size]

    def outcomes(
        self, storage: Storage, positions: np.ndarray, goals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Gives each step's reward under its new goal, and says whether the step terminates."""
        slots = positions % storage.size
        achieved, ended = storage.fields[_ACHIEVED][slots], storage.fields["terminated"][slots]
        if not len(slots):
            return np.zeros(0, np.float32), ended
        pairs, check = self.goals.decoded(achieved, goals), self._checking()
        rewards = self.goals.rewards(pairs, check)
        # A stored termination stays. It is a failure, or a success that the new goal repeats.
        if self.goals.tells_terminations:
            ended = ended | self.goals.terminations(pairs, check)
        elif self._ends_at_goal(storage):
            ended = ended | np.isclose(rewards, self._reward_at_goal[slots])
        return rewards, ended

    def show(
        self, stacks: np.ndarray, rows: np.ndarray, goals: np.ndarray, ages: np.ndarray
    ) -> None:
        """Writes the goals into these rows' frames, but not into the padding before an episode."""
        width, desired = self.goals.width, self.goals.desired
        for back, start in enumerate(range(stacks.shape[1] - width, -1, -width)):
            columns = slice(start + desired.start, start + desired.stop)
            present = ages >= back
            stacks[rows[present], columns] = goals[present]

    def shown(self, stacks: np.ndarray) -> np.ndarray:
        """Gives the desired goal in each row's newest frame."""
        return stacks[:, -self.goals.width :][:, self.goals.desired]

    def _checking(self) -> bool:
        return self._batches % _BATCHES_BETWEEN_CHECKS == 0

    def _catch_up(self, storage: Storage) -> None:
        if len(self._ends) != storage.size:
            self._ends = np.zeros(storage.size, np.int64)
            self._reward_at_goal = np.zeros(storage.size, np.float32)
        # This starts one row back, since a resume may have truncated that row.
        new = np.arange(max(self._seen - storage.stride, storage.start), storage.end)
        for last in new[storage.fields["ended"][new % storage.size]].tolist():
            first = last - int(storage.fields["age"][last % storage.size]) * storage.stride
            steps = np.arange(last, max(first, storage.end - storage.size + 1) - 1, -storage.stride)
            self._ends[steps % storage.size] = last
        if len(new) and not self.goals.tells_terminations:
            self._note_reached_goals(storage, new)
        self._seen = storage.end

    def _note_reached_goals(self, storage: Storage, positions: np.ndarray) -> None:
        slots = positions % storage.size
        achieved, terminated = storage.fields[_ACHIEVED][slots], storage.fields["terminated"][slots]
        at_goal = self.goals.rewards(self.goals.decoded(achieved, achieved), check=False)
        self._reward_at_goal[slots] = at_goal
        reached = np.isclose(storage.fields["reward"][slots], at_goal)
        self._ended_at_goal = positions[reached & terminated].max(initial=self._ended_at_goal)
        self._stayed_at_goal = positions[reached & ~terminated].max(initial=self._stayed_at_goal)

    def _ends_at_goal(self, storage: Storage) -> bool:
        """Says whether the replay holds steps that reached their goal, and all of them terminated.

        The answer depends on the replay alone, so a resumed run gives the same one.
        """
        return self._stayed_at_goal < storage.start <= self._ended_at_goal

    def _check_terminations(self, storage: Storage) -> None:
        """Finds a task that ends near its goal, where a dense reward does not tell us how near."""
        slots = np.arange(storage.start, storage.end) % storage.size
        paid, ended, age = (storage.fields[n][slots] for n in ("reward", "terminated", "age"))
        best = (paid > paid[~ended].max(initial=-np.inf)) & (age < age.max())
        if np.count_nonzero(best) >= _MIN_ENDINGS_AT_GOAL:
            raise ContractError(
                f"{self.goals.name} ends its episodes where it pays most, and has no "
                "compute_terminated(achieved_goal, desired_goal, info), so hindsight would "
                "bootstrap from beyond a goal that it has reached. Add that method."
            )

    def _check_rewards(self, storage: Storage, positions: np.ndarray) -> None:
        """Checks that `compute_reward` gives the rewards that the environment paid.

        Otherwise most of a batch would silently have another kind of reward than the rest.
        """
        slots = positions % storage.size
        desired = self.shown(storage.observations(positions, positions[:0])["vector"])
        achieved = storage.fields[_ACHIEVED][slots]
        paid = storage.fields["reward"][slots]
        computed = self.goals.rewards(self.goals.decoded(achieved, desired), check=True)
        wrong = np.flatnonzero(~np.isclose(paid, computed, rtol=1e-3, atol=1e-4))
        if len(wrong) > 1:  # One may be a goal that float32 rounded across a threshold.
            raise ContractError(
                f"A step paid {paid[wrong[0]]:g}, and compute_reward gives {computed[wrong[0]]:g} "
                "for its goals, so hindsight would learn other rewards. Give whatever changes the "
                "rewards or the goals, such as a wrapper, a compute_reward that does the same."
            )
