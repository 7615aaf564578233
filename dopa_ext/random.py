"""Draws inside a loss or a layer, which follow `Runner.seed` and survive a resume."""

from dopa_ext.compute.noise import normal, uniform

__all__ = ["normal", "uniform"]
