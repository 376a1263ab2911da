"""Log levels, under log4j's names for them."""

import logging

LEVELS = {
    "ALL": 1,
    "TRACE": 5,
    "DEBUG": logging.DEBUG,
    "INFO": logging.INFO,
    "WARN": logging.WARNING,
    "ERROR": logging.ERROR,
    "FATAL": logging.CRITICAL,
    "OFF": logging.CRITICAL + 10,
}
PYTHON_NAMES = {"WARNING": "WARN", "CRITICAL": "FATAL"}


def level_name(level: int) -> str:
    return min(LEVELS, key=lambda known: abs(LEVELS[known] - level))


def level_called(text: str) -> str | None:
    name = text.strip().upper()
    return name if (name := PYTHON_NAMES.get(name, name)) in LEVELS else None
