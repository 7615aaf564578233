"""These failures reach a user as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class ReportedError(Exception):
    """The message of this failure says all that a user needs."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(message)
        # Gin appends its call stack to str(error), so we keep the plain text too.
        self.message = message


class ConfigError(ReportedError):
    """The user's input is wrong. Nothing on disk has changed."""

    exit_status = 2


class RunError(ReportedError):
    """The run failed. Its last good checkpoint is intact."""


class ContractError(RunError):
    """The environment gave what its spaces, or Gymnasium's protocol, do not allow."""


class Interrupted(SystemExit):
    """A signal stopped the run. The log says what was saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """Gives a sentence that names the known word nearest to `word`, if one is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f"Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else otherwise
