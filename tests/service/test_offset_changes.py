"""What moving a position does, with no server."""

import random

import pytest

from tailrace.core.errors import InvalidConfig
from tailrace.core.positions import Pending, Position, TopicPartition
from tailrace.service.offsets_changes import Change, consequences
from tailrace.service.offsets_site import Time, parse_place
from tailrace.wire.admin import Edge
from tests.support.archive import s3_settings

TP = TopicPartition("t", 0)
HALF_DONE = Position(10, "id", 3, Pending(20), letters=7, receipts={"version": 1})


def moved(before, offset, ids=("id", ""), is_reset=False):
    return Change.of(TP, before, offset, ids, is_reset=is_reset)


def test_the_same_offset_changes_nothing():
    assert moved(HALF_DONE, 10).after == HALF_DONE


@pytest.mark.parametrize(("offset", "pending"), [(15, Pending(20)), (20, None)])
def test_a_skip_keeps_the_work_that_lies_beyond_it(offset, pending):
    change = moved(HALF_DONE, offset)
    assert (change.after.pending, change.after.era, change.after.letters) == (pending, 0, 7)
    assert (change.skipped, len(change.repeated)) == (range(10, offset), 0)


@pytest.mark.parametrize(("offset", "is_reset"), [(4, False), (10, True)])
def test_a_rewind_tells_of_what_may_be_half_published(offset, is_reset):
    change = moved(HALF_DONE, offset, is_reset=is_reset)
    assert change.after == Position(offset, "id", era=1, is_reset=is_reset, former_end=20)
    told = " ".join(consequences(s3_settings(), [change]))
    assert f"offsets {offset} to 19 of topic t partition 0" in told and "half done" in told


def test_a_new_source_or_copy_repeats_nothing():
    before = Position(10, "id", target_id="copy", target_offset=12, target_epoch=2)
    new_source, new_copy = moved(before, 0, ("new", "copy")), moved(before, 0, ("id", "new"))
    anew = Position(0, "new", -1, None, "copy", 12, 2, era=1, former_end=10, breaks=1)
    assert new_source.after == anew
    assert new_copy.after == Position(0, "id", target_id="new", era=1, former_end=10)
    assert not (new_source.repeated or new_copy.repeated)


def test_an_offset_set_by_hand_keeps_the_era_and_how_far_it_had_come():
    assert Position(2).succeeding(HALF_DONE.rewound_to(4)) == Position(2, era=1, former_end=20)


def test_no_series_of_moves_goes_back_within_an_era():
    rng, at = random.Random(1), Position(0, "id")
    for _ in range(500):
        change = moved(at, rng.randrange(20), is_reset=rng.random() < 0.2)
        assert (change.after.era, change.after.offset) >= (at.era, at.offset)
        assert len(change.skipped) - len(change.repeated) == change.after.offset - at.offset
        at = change.after


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (" Earliest\r\n", Edge.EARLIEST),
        ("latest", Edge.STABLE),
        ("42", 42),
        ("1970-01-01t00:00:01.5z", Time(1500)),
        ("1970-01-01 02:00:00+01:00", Time(3_600_000)),
        ("1969-12-31T23:59:59.999Z", Time(0)),
    ],
)
def test_places(text, place):
    assert parse_place("to", text) == place


@pytest.mark.parametrize("text", ["2026-01-31T12:00:00", "2026-01-31", "-1", "9" * 30, "٣", None])
def test_an_ambiguous_place_is_refused(text):
    with pytest.raises(InvalidConfig, match=r"^to: must be"):
        parse_place("to", text)
