"""The Runner takes the settings from gin, has the parts built, and starts the loop."""

import contextlib
import logging
import os
import secrets
from collections.abc import Iterator
from typing import Any

from dopa_ext.agents.bases.replay_agent import ReplayAgent
from dopa_ext.agents.registry import registered_name
from dopa_ext.compute import runtime
from dopa_ext.compute.backend import tf
from dopa_ext.configuration import gin_state, loading
from dopa_ext.configuration.audit import episodes_in_force
from dopa_ext.configuration.binding import Configuration
from dopa_ext.core.errors import ConfigError, ContractError, RunError
from dopa_ext.core.ownership import user_path
from dopa_ext.envs.global_random import OwnGlobals
from dopa_ext.experiment.builder import build_parts
from dopa_ext.experiment.former_values import bind_former_values
from dopa_ext.experiment.resuming import check_changes, with_kept_values
from dopa_ext.experiment.settings import RunSettings
from dopa_ext.experiment.training import Training
from dopa_ext.runs.history import Metrics
from dopa_ext.runs.run_folder import RunFolder, read_rows


class Runner:
    """A Runner trains the agent that gin's configuration describes, in the folder `base_dir`.

    Making a Runner builds and checks the run, and writes nothing. `fields` are the names that gin
    binds under `Runner`, such as `seed=1`, and they override those bindings.
    """

    def __init__(self, base_dir: str | os.PathLike[str] | None, **fields: Any) -> None:
        self._folder = folder = None if base_dir is None else RunFolder(user_path(base_dir))
        gin_state.begin_run()
        configuration = loading.loaded().with_arguments(RunSettings, fields)
        with contextlib.ExitStack() as bound_for_this_run:
            if saved := folder and folder.checkpoints.saved_config():
                configuration = bind_former_values(configuration, saved, bound_for_this_run)
            self._build(with_kept_values(RunSettings(**fields), folder), configuration)

    def _build(self, settings: RunSettings, configuration: Configuration) -> None:
        folder = self._folder
        self._runtime = runtime.configure(
            settings.device,
            settings.precision,
            settings.num_threads,
            settings.deterministic,
            settings.tensor_float_32,
        )
        self.settings = settings.replace(
            seed=secrets.randbelow(2**31) if settings.seed is None else settings.seed,
            evaluation_episodes=episodes_in_force(settings.evaluation_episodes, configuration),
            device=self._runtime.device,
            precision=self._runtime.precision,
            num_threads=self._runtime.num_threads,
        )
        self._globals = OwnGlobals()
        with self._scope(), contextlib.ExitStack() as resources:
            parts = build_parts(self.settings, configuration, self._runtime, folder, resources)
            self._resources = resources.pop_all()
        self._parts, self.settings, self.config = parts, parts.settings, parts.config
        self.agent, self.training, self.evaluation = parts.agent, parts.training, parts.evaluation
        self._warn_if_no_update()

    def run_experiment(
        self, allow_changed_config: bool = False, skip_damaged_replay: bool = False
    ) -> list[Metrics]:
        """Trains, from the newest checkpoint if there is one, and gives the rows of metrics.jsonl.

        Each Runner can run only once.
        """
        folder, self._folder = self._folder, None
        if folder is None:
            raise ConfigError("To train, make a new Runner with a base_dir.")
        with self._scope(), self._resources:
            self._runtime.check_threads()
            self._claim(folder)
            self._load_dataset()
            self._resources.enter_context(folder.locked())
            logging.info(self._runtime.explain())
            training = Training(self._parts, folder)
            if folder.checkpoints.exist():
                changed = self._check_changes(folder, allow_changed_config)
                training.restore(skip_damaged_replay)
                if changed and training.finished():
                    raise ConfigError(
                        f"{folder.path} is finished, so the changes would train no step. "
                        "Raise Runner.num_iterations, or use a new --base_dir."
                    )
            if not training.finished():
                self._check_rate()
            training.run()
        return training.rows

    def dry_run(
        self, allow_changed_config: bool = False, skip_damaged_replay: bool = False
    ) -> dict[str, Any]:
        """Checks all that `run_experiment` would, and gives what `train --dry_run` prints."""
        folder = self._folder
        report = self._check(allow_changed_config, with_data=True)
        if folder is not None and folder.checkpoints.exist():
            folder.checkpoints.load(skip_damaged_replay)
        return report

    def _check(self, allow_changed_config: bool, with_data: bool = False) -> dict[str, Any]:
        """Makes a dry run that does not read the saved replay, which would slow a sweep's check."""
        folder, self._folder = self._folder, None
        with self._scope(), self._resources:
            if folder is not None:
                self._claim(folder)
                self._check_changes(folder, allow_changed_config)
            if folder is None or len(read_rows(folder.path)) < self.settings.num_iterations:
                self._check_rate()
            if with_data:
                self._load_dataset()
            try:
                self.training.rehearse()
            except ContractError as error:
                raise ConfigError(error.message) from None
        return {
            "agent": registered_name(self.agent),
            "environment": self.training.env.name,
            "observation": self.training.env.adapters.explain(),
            "parameters": self.agent.parameter_count(),
            "bindings": self.config.as_json(),
        }

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        try:
            with self._globals, self._runtime.scope(self.settings.eager, self.settings.xla):
                yield
        except tf.errors.ResourceExhaustedError:
            raise RunError(
                "The networks or an update do not fit in memory. Lower the batch size, the "
                "layers' widths, the number of atoms or taus, or Runner.num_envs."
            ) from None

    def _claim(self, folder: RunFolder) -> None:
        folder.claim()
        folder.claim_copies(self.config.code)
        if self.settings.keep_every:
            folder.kept_policies.claim()

    def _check_changes(self, folder: RunFolder, allowed: bool) -> bool:
        return check_changes(self.config, self._parts.hooks, folder, allowed)

    def _check_rate(self) -> None:
        end = self.settings.last_step
        if self.agent.has_annealed_to_zero(start := end - self.settings.iteration_steps, end):
            raise ConfigError(
                f"The learning rate has fallen to 0 by step {start:,}, so the run would learn "
                f"nothing from there to step {end:,}. To stretch its schedule, bind "
                f"Runner.schedule_steps = {end}, or raise the schedule's own length. A run that "
                "has begun then needs --allow_changed_config."
            )

    def _load_dataset(self) -> None:
        if self._parts.dataset is not None and isinstance(self.agent, ReplayAgent):
            self.agent.load(self._parts.dataset)

    def _warn_if_no_update(self) -> None:
        """Only warns, because so short a run is a common way to try a file, and can be extended."""
        if (due := self.agent.first_update_due()) and due[1] > self.settings.last_step:
            logging.warning(
                f"This run ends at step {self.settings.last_step:,} without an update, since "
                f"{type(self.agent).__name__}.{due[0]} puts the first at step {due[1]:,}. "
                "Lower it, or raise Runner.num_iterations."
            )
