"""The loop over iterations, with its outputs and checkpoints."""

import contextlib
import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from dopa_ext.agents.bases.protocol import Player
from dopa_ext.compute.runtime import Runtime
from dopa_ext.configuration.operative import OperativeConfig
from dopa_ext.core.errors import ConfigError, Interrupted, RunError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.signals import UNSAVED
from dopa_ext.core.state import State
from dopa_ext.datasets.dataset import Dataset
from dopa_ext.envs.global_random import OwnGlobals
from dopa_ext.envs.outcomes import Episode
from dopa_ext.envs.spaces import Adapters
from dopa_ext.experiment.hooks import Hook
from dopa_ext.experiment.progress import Progress
from dopa_ext.experiment.rollout import Rollout
from dopa_ext.experiment.stopping import StopRequest
from dopa_ext.experiment.summaries import Summaries, numbers_in
from dopa_ext.runs.history import History, Metrics, Phase
from dopa_ext.runs.run_folder import RunFolder

_SECONDS_BETWEEN_GLANCES = 0.2  # How often the progress shows, and a timed save is considered.


class Plan(NamedTuple):
    """A plan holds what a Runner has built and chosen, under the names that it has there."""

    agent: Player
    training: Rollout
    evaluation: Rollout | None
    recorded: Dataset | None
    evaluation_globals: OwnGlobals
    live_hooks: list[Hook]
    config: OperativeConfig
    runtime: Runtime
    run_seed: int
    num_iterations: int
    iteration_steps: int
    evaluation_steps: int
    evaluation_episodes: int | None
    evaluation_period: int
    info_keys: Sequence[str]
    keep_every: int | None
    clip_rewards: bool
    checkpoint_seconds: float
    summary_period: int


class Training:
    """This is one start of a run, in a folder that this process has locked."""

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self._plan, self._agent, self._folder = plan, plan.agent, folder
        self._history = History(plan.info_keys)
        self._summaries = Summaries(plan.agent, self._history, plan.info_keys)
        self._evaluating, self._glanced_at = False, time.perf_counter()

    @property
    def rows(self) -> list[Metrics]:
        return self._history.rows

    def restore(self, skip_damaged_replay: bool) -> None:
        policy, state = self._folder.checkpoints.load(skip_damaged_replay)
        env = self._plan.training.env
        Adapters.from_description(policy["spaces"]).check_same(env.adapters)
        if state["dataset"] != self._digest():
            raise ConfigError(
                f"{self._folder.path} learnt from other data than Runner.dataset now gives. Bind "
                "the data that it began with, or use a new --base_dir with Runner.init_from."
            )
        env.check_state(state["training"]["env"])
        self._agent.weights.set_state(policy["weights"])
        self._agent.set_state(state["agent"])
        self._history.set_state(state["history"])
        self._plan.training.set_state(state["training"])
        if evaluation := self._plan.evaluation:
            with self._plan.evaluation_globals:
                evaluation.env.persistent.freeze(env.persistent.statistics())
                if state["evaluation"]:
                    evaluation.set_state(state["evaluation"])
                    self._evaluating = True
                else:
                    evaluation.env.persistent.set_state(state["evaluation_persistent"])
        self._summaries.set_state(state)

    def run(self) -> None:
        plan, history, folder = self._plan, self._history, self._folder
        resumed = folder.checkpoints.exist()
        self._saved_at = self._logged_at = time.monotonic()
        self._saved_steps = self._agent.steps
        with contextlib.ExitStack() as stack:
            self._stop = stack.enter_context(StopRequest(self._waiting_for))
            folder.describe(plan.config.text(), plan.training.env.name, plan.runtime.gpus)
            folder.rewind(history)
            if resumed and self.finished():
                logging.info(f"This run is finished, at step {self._agent.steps:,}.")
                return
            for line in plan.training.env.adapters.explain():
                logging.info(line)
            if resumed:
                logging.info(f"Resuming at step {self._agent.steps:,}.")
            if not resumed or folder.checkpoints.saved_config() != plan.config.text():
                self._save()  # So that every start after this one knows the seed and the config.
            stack.callback(self._summaries.close)
            self._summaries.open(folder.path, plan.config)
            left = (plan.num_iterations - len(history.rows)) * plan.iteration_steps
            start = self._agent.steps
            self._progress = Progress(start, start + left - history.train.steps)
            stack.callback(self._progress.close)
            self._iterate()

    def _iterate(self) -> None:
        plan, history = self._plan, self._history
        try:
            while not self.finished():
                self._play(plan.training, history.train, plan.iteration_steps)
                done = len(history.rows) + 1
                due = done % plan.evaluation_period == 0 or done == plan.num_iterations
                if plan.evaluation and (due or self._evaluating):
                    self._evaluate(plan.evaluation)
                self._finish_iteration()
        except BaseException as ending:
            with contextlib.suppress(RunError):  # The first failure is the one to report.
                self._folder.write_dopamine_log(history)
            if isinstance(ending, Interrupted):
                self._say_what_is_saved()
            elif isinstance(ending, Exception):
                self._agent.averages.catch_up()  # A NaN loss not yet read would be the true cause.
            raise
        self._folder.write_dopamine_log(history)

    def _digest(self) -> str | None:
        return self._plan.recorded.digest if self._plan.recorded else None

    def _say_what_is_saved(self) -> None:
        saved, steps = self._saved_steps, self._agent.steps
        if saved == steps:
            logging.info(f"Saved at step {saved:,}. The same command goes on from it.")
        else:
            logging.warning(
                f"{UNSAVED} at step {steps:,}. The same command goes on from step {saved:,}."
            )

    def _waiting_for(self) -> str | None:
        training, evaluation = self._plan.training, self._plan.evaluation
        return training.env.waiting_for or (evaluation.env.waiting_for if evaluation else None)

    def finished(self) -> bool:
        rows = self._history.rows
        return len(rows) >= self._plan.num_iterations or any(
            hook.should_stop(rows) for hook in self._plan.live_hooks
        )

    def _evaluate(self, rollout: Rollout) -> None:
        plan, history = self._plan, self._history
        with plan.evaluation_globals:
            if not self._evaluating:
                rollout.env.persistent.freeze(plan.training.env.persistent.statistics())
                rollout.restart(derive_seed(plan.run_seed, "eval", len(history.rows)))
                self._evaluating = True
            self._play(rollout, history.eval, plan.evaluation_steps, plan.evaluation_episodes)
        self._evaluating = False

    def _play(self, rollout: Rollout, phase: Phase, budget: int, count: int | None = None) -> None:
        """Training stops at its budget. Evaluation finishes an episode, or plays `count`."""
        plan, agent, size = self._plan, self._agent, rollout.env.size
        activity = f"iteration {len(self._history.rows)}" + ("" if rollout.training else " eval")
        last = time.perf_counter()
        can_pause = not agent.whole_episodes
        stops_at_budget = rollout.training and can_pause
        done = phase.steps >= budget and stops_at_budget
        while not done:
            if self._stop.signal_number:
                if can_pause:
                    self._save()
                raise Interrupted(self._stop.signal_number)
            if last - self._glanced_at >= _SECONDS_BETWEEN_GLANCES:
                self._progress.update(agent.steps, activity)
                if can_pause:
                    self._save_if_due()
                last = self._glanced_at = time.perf_counter()
            episodes = self._step(rollout)
            phase.steps += size
            if episodes:
                phase.add(episodes)
            if rollout.training and agent.steps % plan.summary_period < size:
                self._summaries.add_point()
            if count is None:
                done = phase.steps >= budget and (stops_at_budget or bool(episodes))
            else:
                done = len(phase.episodes) >= count
            now = time.perf_counter()
            phase.seconds, last = phase.seconds + now - last, now
        self._progress.update(agent.steps, activity)

    def _step(self, rollout: Rollout) -> list[Episode]:
        if rollout.training and self._plan.recorded:
            self._agent.advance()  # type: ignore[attr-defined]
            return []
        transition, episodes = rollout.step()
        if not rollout.training:
            self._agent.watch(transition)
        elif self._plan.clip_rewards:
            self._agent.observe(transition._replace(reward=transition.reward.clip(-1, 1)))
        else:
            self._agent.observe(transition)
        return episodes

    def _finish_iteration(self) -> None:
        self._summaries.add_point()
        diagnosis = self._agent.diagnose()
        row = self._history.finish_iteration(self._agent.steps, numbers_in(diagnosis))
        self._summaries.add_iteration(row, diagnosis)
        self._folder.add_metrics(self._history)
        if self._plan.keep_every and row["iteration"] % self._plan.keep_every == 0:
            self._folder.kept_policies.keep(row["iteration"], self._policy())
        self._save(is_best=self._history.newest_is_best(self._plan.evaluation is not None))
        self._progress.iteration(row)
        for hook in self._plan.live_hooks:
            hook.on_iteration(dict(row))

    def _save_if_due(self) -> None:
        last_step = self._plan.num_iterations * self._plan.iteration_steps
        if problem := self._agent.foresee_memory_problem(last_step):
            self._save()
            raise RunError(
                f"{problem} The run is saved at step {self._saved_steps:,}, and goes on with "
                "--allow_changed_config."
            )
        if time.monotonic() - self._saved_at >= self._plan.checkpoint_seconds:
            self._save()

    def _policy(self) -> State:
        plan = self._plan
        return {
            "config": plan.config.text(),
            "spaces": plan.training.env.adapters.describe(),
            "statistics": plan.training.env.persistent.statistics(),
            **self._agent.get_counts(),
            "weights": self._agent.weights.get_state(),
        }

    def _save(self, is_best: bool = False) -> None:
        plan, policy = self._plan, self._policy()
        playing = plan.evaluation if self._evaluating else None
        resting = None if playing else plan.evaluation
        state = {
            "agent": self._agent.get_state(),
            "history": self._history.get_state(),
            "training": plan.training.get_state(),
            "evaluation": playing and playing.get_state(),
            "evaluation_persistent": resting.env.persistent.get_state() if resting else {},
            "dataset": self._digest(),
            **self._summaries.get_state(),
        }
        self._folder.checkpoints.save(policy, state, is_best)
        self._saved_at, self._saved_steps = time.monotonic(), self._agent.steps
        if self._saved_at - self._logged_at >= plan.checkpoint_seconds:
            self._folder.write_dopamine_log(self._history)
            self._logged_at = self._saved_at
