"""A Gymnasium vector environment, which steps all of a run's environments in one call."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from dopa_ext.core.errors import ConfigError, ContractError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.specs import LEGAL, Arrays, Transition
from dopa_ext.core.state import State
from dopa_ext.envs import vector_protocol as protocol
from dopa_ext.envs.batched import BatchedEnv, Environments
from dopa_ext.envs.contract import Contract, Misfit, read_reset, read_vector_step
from dopa_ext.envs.global_random import seed_globals
from dopa_ext.envs.lasting import LastingState
from dopa_ext.envs.outcomes import Episode, last_numbers
from dopa_ext.envs.reading import ACTION_MASK
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.envs.tracked import LIFE_LOST, TrackedEnv
from dopa_ext.envs.workers import WorkerPlan

# A resume replays every step since the last seed, and a new seed truncates all episodes in flight.
# This is above the default max_steps_per_episode, so that the longest episodes still finish.
_STEPS_BETWEEN_SEEDS = 30_000


def open_environments(
    recipe: EnvironmentRecipe, size: int, seed: int, workers: WorkerPlan | None = None
) -> Environments:
    """Of the kind that the factory gives."""
    first = TrackedEnv(recipe, derive_seed(seed, 0))
    if size == 1 or not isinstance(first.env, protocol.OneOfVector):
        return BatchedEnv(recipe, size, seed, workers, first)
    first.close()
    if workers:
        raise ConfigError(
            "A vector environment steps all of Runner.num_envs itself. Bind Runner.num_workers = 0."
        )
    return VectorBatch(recipe, size, seed, first)


class VectorBatch(Environments):
    """Like a TrackedEnv, a resume rebuilds it from its seed and actions."""

    def __init__(self, recipe: EnvironmentRecipe, size: int, seed: int, sample: TrackedEnv) -> None:
        super().__init__(size, sample)
        seed_globals(derive_seed(seed, "making"))
        self.env, self._max_steps = recipe.make_vector(size), recipe.max_steps
        self._info_keys = recipe.info_keys
        self._resets_itself = protocol.autoreset_mode(self.env) is AutoresetMode.SAME_STEP
        self._lasting, self._observations = LastingState(self.env), self.adapters.observations
        space, mask_size = self._observations.space, self._observations.mask_size
        self._contract, self._of_one = Contract(space, mask_size, size), Contract(space, mask_size)
        self._before_seed: State | None = None  # None until the second seed.
        try:
            protocol.allow_partial_resets(self.env)
            self._seed_all(seed)
        except BaseException as error:
            self.close()
            if isinstance(error, Misfit):
                raise ConfigError(f"At the vector environment's first reset, {error}.") from None
            raise

    def restart(self, seed: int) -> None:
        self._before_seed = self._lasting.get_state()
        self._seed_all(seed)

    def step(self, actions: np.ndarray, extras: Arrays) -> tuple[Transition, list[Episode]]:
        self.waiting_for = "the environment"
        try:
            result = self._step(actions, extras)
        except Misfit as misfit:
            raise ContractError(f"In a step of the vector environment, {misfit}.") from None
        self.waiting_for = None
        if self._contract.notices or self._of_one.notices:
            self._warn([self._contract.take_notices(), self._of_one.take_notices()])
        return result

    def get_state(self) -> State:
        lasting = self._lasting.get_state()
        self._warn([self._lasting.notices()])
        return {
            "size": self.size,
            "seed": self._seed,
            "before_seed": self._before_seed,
            "actions": np.array(self._actions),
            "observation": self.observation,
            "episodes": [self._returns.copy(), self._lengths.copy()],
            "numbers": self._lasting.unsaved_numbers(),
            "lasting": lasting,
        }

    def restore(self, state: State) -> np.ndarray:
        # A new environment with this seed is at the start already. A reset more could count.
        if state["before_seed"] is not None or self._seed != state["seed"]:
            self._lasting.set_state(state["before_seed"] or {})
            self.restart(state["seed"])
        try:
            for actions in state["actions"]:
                self._step(actions, {})
        except Exception:  # Off the saved path, a saved action may be illegal.
            exact = False
        else:
            now = [self._returns, self._lengths, *map(self.observation.get, state["observation"])]
            saved = [*state["episodes"], *state["observation"].values()]
            exact = all(map(np.array_equal, now, saved))  # type: ignore[arg-type]
        lost = np.full(self.size, not exact)
        self._warn_of_loss(lost, self._lasting.lost_number(state["numbers"]))
        self._lasting.set_state(state["lasting"])
        if not exact:
            self.restart(derive_seed(state["seed"], "after", len(state["actions"])))
        return lost

    def close(self) -> None:
        self.env.close()

    def _step(self, actions: np.ndarray, extras: Arrays) -> tuple[Transition, list[Episode]]:
        self._actions.append(actions)
        result = self.env.step(self.adapters.actions.decode_many(actions))
        raw, reward, terminated, truncated, info = read_vector_step(result, self.size)
        before, last = self.observation, self._read(raw, info)
        self.observation, episodes = last, []
        self._returns += reward
        self._lengths += 1
        ended = terminated | truncated
        finished = ended | (self._lengths == self._max_steps)
        if np.count_nonzero(finished):
            if self._resets_itself and ended.any():
                last = self._with_finals(last, ended, info)
            totals, lengths = self._returns[finished].tolist(), self._lengths[finished].tolist()
            numbers = [self._numbers(info, i, ended[i]) for i in np.flatnonzero(finished).tolist()]
            episodes = list(map(Episode, totals, lengths, numbers))
            self._returns[finished], self._lengths[finished] = 0, 0
            if len(self._actions) >= _STEPS_BETWEEN_SEEDS:
                self.restart(derive_seed(self._seed, "next"))
                finished = np.ones(self.size, bool)
            else:
                self._reset_some(finished & ~ended if self._resets_itself else finished)
        if LIFE_LOST in info:
            terminated |= np.asarray(info[LIFE_LOST], bool)
        ends = terminated, finished & ~terminated
        return Transition(before, actions, reward.astype(np.float32), *ends, last, extras), episodes

    def _numbers(self, info: dict[str, Any], index: int, ended: bool) -> dict[str, float]:
        if ended and self._resets_itself:
            info = info.get("final_info", {})
        return last_numbers(protocol.info_of(info, index), self._info_keys, self._of_one)

    def _seed_all(self, seed: int) -> None:
        self._seed, self._actions = seed, list[np.ndarray]()
        self._returns, self._lengths = np.zeros(self.size), np.zeros(self.size, np.int64)
        seed_globals(seed)
        self.observation = self._read(*read_reset(self.env.reset(seed=protocol.small_seed(seed))))

    def _reset_some(self, which: np.ndarray) -> None:
        if not which.any():
            return
        result = self.env.reset(options={protocol.RESET_MASK: which.copy()})
        before, self.observation, others = self.observation, self._read(*read_reset(result)), ~which
        for name, part in self.observation.items():
            if name == LEGAL:  # A reset's info tells only of those that it reset.
                part[others] = before[name][others]
            elif part[others].tobytes() != before[name][others].tobytes():
                raise Misfit(
                    f"reset(options={{'{protocol.RESET_MASK}': mask}}) changed the observation of "
                    "an environment outside the mask. Let it, and its wrappers, leave those alone"
                )

    def _read(self, raw: Any, info: dict[str, Any]) -> Arrays:
        """Checks and encodes."""
        self._contract.check_observation(raw)
        masks = None
        if ACTION_MASK in info and not self._observations.mask_in_observation:
            every = np.ones(self._observations.mask_size, bool)
            given = info.get(f"_{ACTION_MASK}", np.ones(self.size, bool))
            masks = [
                mask if has else every for mask, has in zip(info[ACTION_MASK], given, strict=True)
            ]
            self._contract.check_mask(masks)
        return self._observations.encode_many(raw, masks, self.size)

    def _with_finals(self, current: Arrays, ended: np.ndarray, info: dict[str, Any]) -> Arrays:
        last = {name: part.copy() for name, part in current.items()}
        finals = protocol.final_observations(self.env, info)
        for index in np.flatnonzero(ended).tolist():
            self._of_one.check_observation(finals[index])
            mask = protocol.info_of(info.get("final_info", {}), index).get(ACTION_MASK)
            for name, part in self._observations.encode(finals[index], mask).items():
                last[name][index] = part
        return last
