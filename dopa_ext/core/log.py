"""The commands log plain lines to stderr."""

import logging


def log_to_stderr(each_message_once: bool = False) -> None:
    shown: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        before = len(shown)
        shown.add(record.getMessage())
        return len(shown) > before

    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    if each_message_once:
        handler.addFilter(is_new)
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        return prefix + super().format(record)
