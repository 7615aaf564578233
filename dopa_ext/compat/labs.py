"""What Dopamine's labs for Atari 100k and mixtures of experts add to its agents, in our names."""

from dopa_ext.compat.dialects import ATARI_100K, FULL_RAINBOW, Dialect
from dopa_ext.compat.source import Source, named
from dopa_ext.configuration.statements import Reference
from dopa_ext.core.hyperparameters import Natural

_RUNNERS = ("MaxEpisodeEvalRunner", "DataEfficientAtariRunner")
_SUBSEQUENCES = "JaxSubsequenceParallelEnvReplayBuffer"


def translate(source: Source, dialect: Dialect) -> None:
    target = dialect.target
    if dialect.name == "moe_dqn":
        source.carry(dialect.own, "num_updates_per_train_step", f"{target}.updates_per_period", 1)
    if ATARI_100K in dialect.classes:
        source.carry(
            ATARI_100K,
            "data_augmentation",
            "ReplayBuffer.augmentation",
            False,
            bool,
            lambda chosen: Reference("ShiftAndIntensity") if chosen else None,
        )
    if dialect.agent == "spr":
        _spr(source)
    if source.value("create_runner_recycled", "max_episode_eval", False, bool) or (
        ATARI_100K in dialect.classes and not dialect.recycled
    ):
        _whole_games(source)
    else:
        for parameter in ("num_eval_episodes", "max_noops"):
            source.drop(source.take(_RUNNERS, parameter))


def _spr(source: Source) -> None:
    own = "SPRAgent"
    source.carry(own, "jumps", f"{own}.jumps", 5)
    source.carry(own, "spr_weight", f"{own}.spr_weight", 5)
    source.put(f"{own}.noise_sigma", 0.5)
    source.put(f"{own}.epsilon_with_noise", True)
    if named(source.value(FULL_RAINBOW, "network", None)) not in (None, "SPRNetwork"):
        raise source.error(FULL_RAINBOW, "network", f"Dopamine would ignore it. Bind it on {own}.")
    buffers = [_SUBSEQUENCES, f"Prioritized{_SUBSEQUENCES}"]
    used = buffers.pop(source.value(FULL_RAINBOW, "replay_scheme", "prioritized") != "uniform")
    for theirs, ours in [("replay_capacity", "max_capacity"), ("batch_size", "batch_size")]:
        source.drop(source.take(buffers, theirs))
        if found := source.take(used, theirs):
            source.put(f"ReplayBuffer.{ours}", found.value, found)


def _whole_games(source: Source) -> None:
    source.carry(_RUNNERS, "max_noops", "AtariPreprocessing.max_noop_starts", 30, Natural)
    games = source.take(_RUNNERS, "num_eval_episodes")
    # These runners ignore evaluation_steps. A binding of it outside Dopamine's files is meant for
    # our Runner.
    steps = source.bound("Runner", "evaluation_steps")
    if not steps or steps[-1].place.source in source.files:
        source.drop(source.take("Runner", "evaluation_steps"))
    elif games is None:
        return
    source.put("Runner.evaluation_episodes", games.value if games else 100, games)
