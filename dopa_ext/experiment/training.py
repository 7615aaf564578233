"""This loop trains and evaluates an agent, and writes its metrics and checkpoints."""

import contextlib
import logging
import time
import traceback
import uuid

from dopa_ext.core.errors import ConfigError, Interrupted, RunError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.signals import UNSAVED
from dopa_ext.core.state import State
from dopa_ext.envs.outcomes import Episode
from dopa_ext.envs.spaces import Adapters
from dopa_ext.experiment.builder import Parts
from dopa_ext.experiment.hooks import Hooks, Run
from dopa_ext.experiment.progress import Progress
from dopa_ext.experiment.rollout import Rollout
from dopa_ext.experiment.stopping import StopRequest
from dopa_ext.experiment.summaries import Summaries, numbers_in
from dopa_ext.runs.history import History, Metrics, Phase
from dopa_ext.runs.run_folder import RunFolder

_SECONDS_BETWEEN_GLANCES = 0.2  # This often, the loop shows progress and saves if that is due.


class Training:
    """This is one start of a run, in a folder that this process has locked."""

    def __init__(self, parts: Parts, folder: RunFolder) -> None:
        self._parts, self._agent, self._folder = parts, parts.agent, folder
        self._settings = parts.settings
        self._history = History(self._settings.info_keys)
        self._summaries = Summaries(parts.agent, self._history, self._settings.info_keys)
        self._hooks, self._id = Hooks(parts.hooks), uuid.uuid4().hex
        self._evaluating, self._glanced_at = False, time.perf_counter()

    @property
    def rows(self) -> list[Metrics]:
        return self._history.rows

    def restore(self, skip_damaged_replay: bool) -> None:
        policy, state = self._folder.checkpoints.load(skip_damaged_replay)
        env = self._parts.training.env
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
        self._parts.training.set_state(state["training"])
        if (evaluation := self._parts.evaluation) and state["evaluation"]:
            self._evaluating = state["evaluating"]
            with self._parts.evaluation_globals:
                evaluation.env.persistent.freeze(env.persistent.statistics())
                if self._evaluating:
                    evaluation.set_state(state["evaluation"])
                else:  # No episode is in flight, but the environment may count its episodes.
                    evaluation.env.restore(state["evaluation"]["env"])
        self._summaries.set_state(state)
        self._id = state["id"]
        self._start_hooks(state["hooks"])

    def run(self) -> None:
        parts, history, folder = self._parts, self._history, self._folder
        resumed = folder.checkpoints.exist()
        self._saved_at = self._logged_at = time.monotonic()
        self._saved_steps = self._agent.steps
        with contextlib.ExitStack() as stack:
            self._stop = stack.enter_context(StopRequest(self._waiting_for))
            folder.describe(parts.config.text(), parts.training.env.name, parts.runtime.gpus)
            folder.keep_copies(parts.config.code)
            folder.rewind(history)
            if resumed and self.finished():
                logging.info(f"This run is finished, at step {self._agent.steps:,}.")
                folder.mark_finished()
                return
            for line in parts.training.env.adapters.explain():
                logging.info(line)
            if resumed:
                logging.info(f"Resuming at step {self._agent.steps:,}.")
            if not resumed or folder.checkpoints.saved_config() != parts.config.text():
                self._save()  # Every later start then knows the seed and the configuration.
            if not resumed:
                self._start_hooks({})
            stack.callback(self._summaries.close)
            self._summaries.open(folder.path, parts.config)
            left = (
                self._settings.num_iterations - len(history.rows)
            ) * self._settings.iteration_steps
            start = self._agent.steps
            self._progress = Progress(start, start + left - history.train.steps)
            stack.callback(self._progress.close)
            self._iterate()
            folder.mark_finished()

    def _iterate(self) -> None:
        parts, history = self._parts, self._history
        try:
            while not self.finished():
                self._play(parts.training, history.train, self._settings.iteration_steps)
                done = len(history.rows) + 1
                due = (
                    done % self._settings.evaluation_period == 0
                    or done == self._settings.num_iterations
                )
                if parts.evaluation and (due or self._evaluating):
                    self._evaluate(parts.evaluation)
                self._finish_iteration()
        except BaseException as ending:
            with contextlib.suppress(RunError):  # The first failure is the one to report.
                self._folder.write_dopamine_log(history)
            if isinstance(ending, Interrupted):
                self._log_saved_step()
            elif isinstance(ending, SystemExit):
                place = traceback.extract_tb(ending.__traceback__)[-1]
                raise RunError(
                    f"{place.filename}, line {place.lineno}, called sys.exit({ending.code!r}) at "
                    f"step {self._agent.steps:,}, before the run was finished. The same command "
                    f"goes on from step {self._saved_steps:,}. To end a run early, use a hook."
                ) from None
            elif isinstance(ending, Exception):
                self._agent.averages.catch_up()  # An unread NaN loss may be the true cause.
            raise
        self._folder.write_dopamine_log(history)

    def _digest(self) -> str | None:
        return self._parts.dataset.digest if self._parts.dataset else None

    def _log_saved_step(self) -> None:
        saved, steps = self._saved_steps, self._agent.steps
        if saved == steps:
            logging.info(f"Saved at step {saved:,}. The same command goes on from it.")
        else:
            logging.warning(
                f"{UNSAVED} at step {steps:,}. The same command goes on from step {saved:,}."
            )

    def _waiting_for(self) -> str | None:
        training, evaluation = self._parts.training, self._parts.evaluation
        return training.env.waiting_for or (evaluation.env.waiting_for if evaluation else None)

    def finished(self) -> bool:
        return len(self.rows) >= self._settings.num_iterations or self._hooks.ask_to_stop

    def _start_hooks(self, saved: State) -> None:
        run = Run(self._folder.path, self._parts.config.as_json(), self._agent.steps, self._id)
        self._hooks.start(run, self.rows, saved)

    def _summarize(self) -> None:
        if scalars := self._summaries.add_point():
            self._hooks.on_summary(self._agent.steps, scalars)

    def _evaluate(self, rollout: Rollout) -> None:
        parts, history = self._parts, self._history
        with parts.evaluation_globals:
            if not self._evaluating:
                rollout.env.persistent.freeze(parts.training.env.persistent.statistics())
                rollout.restart(derive_seed(parts.seed, "eval", len(history.rows)))
                self._evaluating = True
            self._play(
                rollout,
                history.eval,
                self._settings.evaluation_steps,
                self._settings.evaluation_episodes,
            )
        self._evaluating = False

    def _play(self, rollout: Rollout, phase: Phase, budget: int, count: int | None = None) -> None:
        """Plays `budget` steps, or `count` episodes. An evaluation finishes its last episode."""
        agent, size = self._agent, rollout.env.size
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
            if rollout.training and agent.steps % self._settings.summary_period < size:
                self._summarize()
            if count is None:
                done = phase.steps >= budget and (stops_at_budget or bool(episodes))
            else:
                done = len(phase.episodes) >= count
            now = time.perf_counter()
            phase.seconds, last = phase.seconds + now - last, now
        self._progress.update(agent.steps, activity)

    def _step(self, rollout: Rollout) -> list[Episode]:
        if rollout.training and self._parts.dataset:
            self._agent.advance()  # type: ignore[attr-defined]
            return []
        transition, episodes = rollout.step()
        if not rollout.training:
            self._agent.watch(transition)
        elif self._settings.clip_rewards:
            self._agent.observe(transition._replace(reward=transition.reward.clip(-1, 1)))
        else:
            self._agent.observe(transition)
        return episodes

    def _finish_iteration(self) -> None:
        self._summarize()
        diagnosis = self._agent.diagnose()
        row = self._history.finish_iteration(self._agent.steps, numbers_in(diagnosis))
        self._summaries.add_iteration(row, diagnosis)
        self._folder.add_metrics(self._history)
        if self._settings.keep_every and row["iteration"] % self._settings.keep_every == 0:
            self._folder.kept_policies.keep(row["iteration"], self._policy())
        self._save(is_best=self._history.newest_is_best(self._parts.evaluation is not None))
        self._progress.iteration(row)
        self._hooks.on_iteration(self.rows)

    def _save_if_due(self) -> None:
        if problem := self._agent.memory_shortage(self._settings.last_step):
            self._save()
            raise RunError(
                f"{problem} The run is saved at step {self._saved_steps:,}, and goes on with "
                "--allow_changed_config."
            )
        if time.monotonic() - self._saved_at >= self._settings.checkpoint_seconds:
            self._save()

    def _policy(self) -> State:
        parts = self._parts
        return {
            "config": parts.config.text(),
            "code": parts.config.code,
            "normalizer": parts.normalizer,
            "spaces": parts.training.env.adapters.describe(),
            "statistics": parts.training.env.persistent.statistics(),
            **self._agent.get_counts(),
            "weights": self._agent.weights.get_state(),
        }

    def _save(self, is_best: bool = False) -> None:
        parts, policy = self._parts, self._policy()
        state = {
            "agent": self._agent.get_state(),
            "history": self._history.get_state(),
            "training": parts.training.get_state(),
            "evaluation": parts.evaluation and parts.evaluation.get_state(),
            "evaluating": self._evaluating,
            "id": self._id,
            "hooks": self._hooks.get_state(),
            "dataset": self._digest(),
            **self._summaries.get_state(),
        }
        self._folder.checkpoints.save(policy, state, is_best)
        self._saved_at, self._saved_steps = time.monotonic(), self._agent.steps
        if self._saved_at - self._logged_at >= self._settings.checkpoint_seconds:
            self._folder.write_dopamine_log(self._history)
            self._logged_at = self._saved_at
