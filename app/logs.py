"""The worker's log: no secrets, and no floods."""

import logging

from tailrace.app.json_logs import FORMATTER, is_json, json_output
from tailrace.config.secrets import Scrubber
from tailrace.core.escapes import without_controls
from tailrace.service.loggers import LIBRARY_FLOOR, OWN, is_within

FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"
QUIET_SECONDS = 30.0
MAX_REMEMBERED = 1000


class ScrubbingFormatter(logging.Formatter):
    def __init__(self, scrubber: Scrubber) -> None:
        super().__init__(FORMAT)
        self._scrubber = scrubber

    def format(self, record: logging.LogRecord) -> str:
        return without_controls(self._scrubber.scrub(super().format(record)))


class FewerRepeats(logging.Filter):
    """While a broker is away, aiokafka logs the same errors ten times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._last_shown: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("aiokafka"):
            return True
        message = record.getMessage()
        if record.created - self._last_shown.get(message, 0) < QUIET_SECONDS:
            return False
        if len(self._last_shown) >= MAX_REMEMBERED:
            self._last_shown.clear()
        self._last_shown[message] = record.created
        return True


def _is_safe(record: logging.LogRecord) -> bool:
    """Whatever level a library has given its own logger."""
    return record.levelno >= LIBRARY_FLOOR or is_within(record.name, OWN)


def set_up_logging(root: logging.Logger, level: int, scrubber: Scrubber) -> None:
    root.setLevel(max(level, LIBRARY_FLOOR))
    # Faust's default level is warning, which would hide a worker's few notices.
    logging.getLogger(OWN).setLevel(logging.INFO if level == logging.WARNING else level)
    logging.captureWarnings(True)
    if is_json() and not any(isinstance(each, logging.FileHandler) for each in root.handlers):
        # Faust's own would write to what stands in for standard error.
        root.handlers[:] = [json_output()]
    set_up_handlers(root, scrubber)


def set_up_handlers(root: logging.Logger, scrubber: Scrubber) -> None:
    for handler in root.handlers:
        handler.setLevel(logging.NOTSET)
        handler.setFormatter(FORMATTER if is_json() else ScrubbingFormatter(scrubber))
        filtered(handler)


def filtered(handler: logging.Handler) -> logging.Handler:
    handler.addFilter(_is_safe)
    handler.addFilter(FewerRepeats())
    return handler
