"""What a supervisor and one of its tasks tell each other while tasks move between workers."""

from dataclasses import dataclass, field

from tailrace.wire.group import Pace


@dataclass
class Handover:
    #: The task takes part in its connector's group, so it may run beside its heir.
    is_member: bool = False
    #: The heir is about to join: at the next rebalance the task leaves instead of rejoining.
    is_relieved: bool = False
    pace: Pace = field(default_factory=Pace)
