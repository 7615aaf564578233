"""The agents. Importing one registers it."""

from dopa_ext.agents import dqn

__all__ = ["dqn"]
