"""Lists the agents and shipped files, or explains hyperparameters.

python -m dopa_ext.explain
python -m dopa_ext.explain fqf
python -m dopa_ext.explain Adam.learning_rate
"""

from absl import flags

from dopa_ext import cli


def _main(*names: str) -> None:
    import dopa_ext.gin_configs  # noqa: F401  It registers every name.
    from dopa_ext.configuration.catalogue import explain, overview

    cli.show("\n\n".join(map(explain, names)) if names else overview())


if __name__ == "__main__":
    cli.run(_main, flags.FlagValues(), __doc__, arguments=True)
