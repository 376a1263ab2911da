"""What an object store must do. Every call raises `Transient` or `Fatal` when it fails."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from tailrace.core.errors import Fatal
from tailrace.targets.objects.patience import Patience


class Unreadable(Fatal):
    """The credentials may not read an object. The message names the right."""


class Found(NamedTuple):
    #: What the object was uploaded with.
    metadata: Mapping[str, str]
    #: Changes whenever other bytes replace it.
    version: str


class Listed(NamedTuple):
    name: str
    size: int


class Upload(Protocol):
    """One object on its way to the store. Nobody can see it until `complete` succeeds."""

    async def send(self, number: int, part: bytes) -> None:
        """Store a part. Numbers count from 1, and calls start in their order but may overlap."""

    async def complete(self, body: bytes, *, overwrite: bool | str) -> bool:
        """Make the object visible: the parts that were sent, or `body` if there were none.

        `overwrite` is True, False, or the only version that may be replaced. Returns False if
        that forbids it, and may then be called again. If that version has been deleted, a store
        may do either.
        """

    async def abort(self) -> None:
        """Discard the parts, unless the upload was completed."""


class Store(Protocol):
    #: The size of every part but an object's last.
    part_size: int
    max_parts: int
    #: Every request goes through its `insist`.
    patience: Patience
    #: What replacing an object takes beyond the rights to create and read one, if anything.
    replacing_right: str

    def url(self, name: str) -> str:
        """How messages refer to an object."""

    def upload(self, name: str, metadata: Mapping[str, str], unlike: Sequence[str] = ()) -> Upload:
        """Prepare an upload. Nothing is sent yet.

        Where equal bytes would bring a version back, an object without parts avoids those in
        `unlike`: the earlier ones, if it cannot avoid all.
        """

    async def rehearse(self, name: str) -> None:
        """Raise what writing a new object would for lack of a right, and leave nothing."""

    async def find(self, name: str) -> Found | None:
        """None if there is no such object. Raises `Unreadable` if we may not ask."""

    def listing(self, prefix: str) -> AsyncIterator[list[Listed]]:
        """Pages of objects, in the order of their names."""

    async def read(self, name: str, start: int, end: int) -> bytes:
        """A range of an object's bytes, without `end`."""
