"""What an offset of a source becomes in its copy, or the other way.

Either way, the answer is the place of the first copied record at or after the offset. Where that
is not known, the answer lies before it: a consumer re-reads, and never skips.
"""

from typing import NamedTuple

AHEAD = "it is ahead of the mirror"
CLEANED = "the target has removed batches that the offset map does not describe"
DOUBLED = "the mirror copied at least once"
EMPTY = "the mirror has written nothing to the copy"
MIXED = "both clusters' records are mixed there, in another order on each"
REWOUND = "a log was truncated after its checkpoint"
SHARED = "the mirror's records cannot be told from those of other writers"
UNMAPPED = "the target holds records from before the offset map"


class Translation(NamedTuple):
    offset: int
    #: Why a consumer that starts there may read some records again. None if it will not.
    doubt: str | None = None
    #: If it is known: the mirror's records that have been read all lie below this.
    floor: int | None = None


def earliest_of(one: Translation, other: Translation) -> Translation:
    """For a log that holds copies and records of its own, given the first unread one of each."""
    first, second = sorted((one, other), key=lambda each: each.offset)
    has_read_none_since = first.offset >= (second.offset if second.floor is None else second.floor)
    return Translation(first.offset, first.doubt or (None if has_read_none_since else MIXED))
