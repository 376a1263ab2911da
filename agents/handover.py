"""A task that moves to another worker works on until its heir is in the group.

So the group is never empty, and the partitions rest only for one drain and one start. The two
runs may overlap, since the group alone decides who owns a partition.
"""

import asyncio
from collections.abc import Callable

from tailrace.wire.group import Pace

#: How long a task waits for its heir to report, and from then on for the heir to join.
REPORT_SECONDS, JOIN_SECONDS = 60.0, 4.0


class Handover:
    """Shared by a task and its supervisor."""

    def __init__(self) -> None:
        #: The task takes part in its connector's group. No other kind may run beside its heir.
        self.is_member = False
        #: The heir is about to join: at the next rebalance the task leaves instead of rejoining.
        self.relieved = asyncio.Event()
        self.pace = Pace()
        self._deadline: asyncio.TimerHandle | None = None

    def give_way(self, stop: Callable[[], None], *, heir_has_reported: bool) -> None:
        """`stop` is called if the heir does not come."""
        if not self.is_member:
            stop()
        elif heir_has_reported != self.relieved.is_set() or self._deadline is None:
            self.stay()
            patience = JOIN_SECONDS if heir_has_reported else REPORT_SECONDS
            self._deadline = asyncio.get_running_loop().call_later(patience, stop)
            if heir_has_reported:
                self.relieved.set()
                self.expect_rebalance()

    def stay(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None
        self.relieved.clear()

    def expect_rebalance(self) -> None:
        self.pace.hurry(JOIN_SECONDS)
