"""Each --search gives the values that `tune` may try for one hyperparameter."""

import ast
import math
import re
from typing import Any, NamedTuple

from optuna import distributions

from dopa_ext.configuration.statements import Binding
from dopa_ext.configuration.syntax import parse
from dopa_ext.core.errors import ConfigError

_RANGE = re.compile(
    r"\s*([\w./]+\.\w+)\s*=\s*(uniform|log_uniform|int_uniform)\s*(\(.*\))\s*", re.S
)
_FORMS = (
    "Write 'Name.parameter = ' and then uniform(low, high), log_uniform(low, high), "
    "int_uniform(low, high), or a list such as [1, 3, 5]."
)


class Dimension(NamedTuple):
    key: str
    distribution: Any  # A list's choices are their text, as gin writes them.

    def binding(self, value: Any) -> str:
        return f"{self.key} = {value}"

    def extremes(self) -> list[Any]:
        """Gives the values to check before the search: a range's ends, or every choice."""
        own = self.distribution
        if isinstance(own, distributions.FloatDistribution):  # Its ends may be whole numbers.
            return [own.low, own.high, own.low + (own.high - own.low) / math.pi]
        return list(own.choices) if hasattr(own, "choices") else [own.low, own.high]


def read_dimension(text: str) -> Dimension:
    if match := _RANGE.fullmatch(text):
        return Dimension(match[1], _range(text, match[2], match[3]))
    if not re.search(r"=\s*\w+\s*\(", text):
        match parse(text, f"--search {text!r}", command_line=True):
            case [Binding(value=[_, *_]) as axis] if axis.parameter:
                choices = list(dict.fromkeys(map(repr, axis.value)))
                return Dimension(axis.key, distributions.CategoricalDistribution(choices))
    raise ConfigError(f"--search {text!r} is no search space. {_FORMS}")


def _range(text: str, kind: str, arguments: str) -> Any:
    try:
        low, high = (float(bound) for bound in ast.literal_eval(arguments))
    except (ValueError, SyntaxError, TypeError, OverflowError):
        raise ConfigError(f"--search {text!r} needs two numbers. {_FORMS}") from None
    if not (low < high and math.isfinite(high - low)):
        raise ConfigError(f"--search {text!r} needs a finite low bound that is below the high one.")
    if kind == "log_uniform" and low <= 0:
        raise ConfigError(f"--search {text!r} needs bounds above 0. Raise them, or use uniform.")
    if kind != "int_uniform":
        return distributions.FloatDistribution(low, high, log=kind == "log_uniform")
    if not (low.is_integer() and high.is_integer()):
        raise ConfigError(f"--search {text!r} needs whole numbers. Round them, or use uniform.")
    return distributions.IntDistribution(int(low), int(high))
