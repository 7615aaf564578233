"""The largest sizes, far above real use. docs/configuration.md has them in one table."""

from typing import Annotated

from dopa_ext.core.hyperparameters import Range


def _between(least: int, most: int) -> Range:
    return Range(f"a whole number from {least} to {most:,}", lambda x: least <= x <= most)


Width = Annotated[int, _between(1, 32_768)]  # Units, filters or cosines.
Depth = Annotated[int, _between(1, 256)]  # Recurrent layers.
Ensemble = Annotated[int, _between(1, 256)]  # Critics or experts.
Layers = Annotated[int, _between(0, 256)]
BatchSize = Annotated[int, _between(1, 262_144)]
Atoms = Annotated[int, _between(1, 99_999)]  # Or taus, or fractions.
Span = Annotated[int, _between(1, 100_000)]  # Steps in a return or a window.
Delay = Annotated[int, _between(0, 100_000)]  # Steps before a window or a game.
StackSize = Annotated[int, _between(1, 1_024)]
ScreenSize = Annotated[int, _between(1, 2_048)]
Environments = Annotated[int, _between(1, 16_384)]
Workers = Annotated[int, _between(0, 1_024)]
Threads = Annotated[int, _between(1, 1_024)]
