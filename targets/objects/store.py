"""What an object store must do. Every call raises `Transient` or `Fatal` when it fails."""

from collections.abc import Mapping
from typing import Protocol


class Upload(Protocol):
    """One object on its way to the store. Nobody can see it until `complete` succeeds."""

    async def send(self, number: int, part: bytes) -> None:
        """Store a part. Numbers count from 1, and calls start in their order but may overlap."""

    async def complete(self, body: bytes, *, overwrite: bool) -> bool:
        """Make the object visible: the parts that were sent, or `body` if there were none.

        Without `overwrite`, returns False if the name is taken. It may then be called again.
        """

    async def abort(self) -> None:
        """Discard the parts, unless the upload was completed."""


class Store(Protocol):
    #: The size of every part but an object's last.
    part_size: int
    max_parts: int

    def url(self, name: str) -> str:
        """How messages refer to an object."""

    def upload(self, name: str, metadata: Mapping[str, str]) -> Upload:
        """Prepare an upload. Nothing is sent yet."""

    async def metadata(self, name: str) -> Mapping[str, str] | None:
        """What an object was uploaded with, or None if the store does not let us read it."""
