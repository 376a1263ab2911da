"""What a spec remembers of its connector's twin in Kafka Connect."""

from typing import Literal

from pydantic import Field

from tailrace.tables.stored import Stored

#: Which side has the work. A cutover that was cut short is "arriving", or "leaving" if it led back.
Phase = Literal["connect", "arriving", "tailrace", "leaving"]


class Move(Stored):
    #: Connect's API, without credentials.
    url: str = ""
    phase: Phase = "connect"
    #: Digests of the config that was last seen in Connect, and of the one that import stored.
    their_digest: str = ""
    our_digest: str = ""
    #: The keys that import took from Connect's worker file.
    inherited: list[str] = Field(default_factory=list)
    #: Whether Connect has run it since any positions of ours were stored.
    is_overtaken: bool = False
