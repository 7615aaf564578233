"""These types limit the sizes that a user can bind. Each limit lies far above real use."""

from typing import Annotated

from dopa_ext.core.hyperparameters import Range


def _between(least: int, most: int) -> Range:
    return Range(f"a whole number from {least} to {most:,}", lambda x: least <= x <= most)


Width = Annotated[int, _between(1, 32_768)]  # This counts units, filters or cosines.
Depth = Annotated[int, _between(1, 256)]  # This counts recurrent layers.
Ensemble = Annotated[int, _between(1, 256)]  # This counts critics or experts.
Layers = Annotated[int, _between(0, 256)]
BatchSize = Annotated[int, _between(1, 262_144)]
Atoms = Annotated[int, _between(1, 99_999)]  # This counts atoms, taus or fractions.
Span = Annotated[int, _between(1, 100_000)]  # This counts the steps of a return or a sequence.
Delay = Annotated[int, _between(0, 100_000)]  # This counts burn-in steps or no-op frames.
StackSize = Annotated[int, _between(1, 1_024)]
ScreenSize = Annotated[int, _between(1, 2_048)]
Environments = Annotated[int, _between(1, 16_384)]
Workers = Annotated[int, _between(0, 1_024)]
Threads = Annotated[int, _between(1, 1_024)]
