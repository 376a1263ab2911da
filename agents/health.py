"""What is wrong with a running task, as its status shows it."""

import logging
from collections.abc import Callable

MAX_PROBLEMS = 10

log = logging.getLogger(__name__)


class Health:
    """Each part of a task has its own slot, so that one part's recovery hides no other's fault."""

    def __init__(self, task: str, report: Callable[[str | None], None]) -> None:
        self._task = task
        self._report = report
        self._problems: dict[str, str] = {}

    def set(self, part: str, problem: str | None) -> None:
        if problem == self._problems.get(part):
            return
        if problem is None:
            del self._problems[part]
        else:
            log.warning("%s: %s", self._task, problem)
            self._problems[part] = problem
        self._report("\n".join(dict.fromkeys(self._problems.values())) or None)
