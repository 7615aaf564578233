"""Lists the agents and shipped files, or explains hyperparameters.

python -m dopa_ext.explain
python -m dopa_ext.explain fqf
python -m dopa_ext.explain Adam.learning_rate
python -m dopa_ext.explain --gin_files my_agent.gin
"""

from absl import flags

from dopa_ext import cli

_FLAGS = flags.FlagValues()
flags.DEFINE_multi_string(
    "gin_files", [], "A gin file. Without a name, its agent is explained.", flag_values=_FLAGS
)


def _main(*names: str) -> None:
    from dopa_ext.configuration import loading
    from dopa_ext.configuration.binding import running_agent
    from dopa_ext.configuration.catalogue import explain, overview
    from dopa_ext.gin_configs import load_gin_configs

    load_gin_configs(_FLAGS.gin_files)
    if _FLAGS.gin_files and not names and (agent := running_agent(loading.loaded().bindings)):
        names = (agent.name,)
    cli.show("\n\n".join(map(explain, names)) if names else overview())


if __name__ == "__main__":
    cli.run(_main, _FLAGS, __doc__, arguments=True)
