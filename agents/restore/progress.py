"""How far a restore has come, as it is shown."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass
class TopicProgress:
    topic: str
    topic_id: str
    target: str
    partitions: int
    #: The records of all row groups in range. Some may lie outside it, or be there twice.
    archived: int
    #: How many of those are behind.
    passed: int = 0
    #: Committed to the target, by this run and by earlier ones.
    written: int = 0
    written_earlier: int = 0


@dataclass
class Progress:
    state: Literal["LISTING", "WRITING", "DONE", "FAILED"] = "LISTING"
    objects: int = 0
    topics: list[TopicProgress] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: A fault that is being waited out.
    trouble: str | None = None
    error: str | None = None

    def show_trouble(self, text: str | None) -> None:
        self.trouble = text

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
