"""What goes wrong in work that nobody asked for is for the log, and not for status."""

import logging
from collections.abc import Iterable

from tailrace.agents.health import MAX_PROBLEMS

log = logging.getLogger(__name__)


class Notices:
    def __init__(self, connector: str) -> None:
        self._connector = connector
        self._told: set[str] = set()

    def tell(self, problems: Iterable[str]) -> None:
        """Log those that are new."""
        if new := [problem for problem in problems if problem not in self._told]:
            self._told.update(new)
            more = f"\nand {len(new) - MAX_PROBLEMS} more" if len(new) > MAX_PROBLEMS else ""
            log.warning("connector %s: %s%s", self._connector, "\n".join(new[:MAX_PROBLEMS]), more)
