"""The time left before retention, against a model of a broker's log, and when it is a warning."""

import math
import random
from dataclasses import replace

import pytest

from tailrace.agents.lag_meter import Lag
from tailrace.agents.lag_report import is_at_risk
from tailrace.app.partition_verbs import duration
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka.retention import Backlog, outlook

BACKLOG = Backlog(600, 100, bytes_per_offset=10, log_offsets=200, log_bytes=2000, growth=0)


def test_no_broker_deletes_sooner():
    for seed in range(1000):
        check_against_a_model(random.Random(seed).randint)


def check_against_a_model(pick):
    """One record of `size` bytes is written each second, at the offset of that second."""
    size, per_segment, now = pick(1, 1000), pick(1, 300), pick(100, 1000)
    position, keep_seconds, keep_bytes = pick(0, now - 1), pick(1, 3000), pick(1, 3000) * size
    after_segment = (position // per_segment + 1) * per_segment
    deleted_at = min(after_segment - 1 + keep_seconds, after_segment + keep_bytes / size)

    configs = {"retention.ms": str(keep_seconds * 1000), "retention.bytes": str(keep_bytes)}
    backlog = Backlog(now - position, now - position, size, now, now * size, growth=1)
    left = outlook(configs, backlog).seconds
    assert max(0, deleted_at - now) - per_segment <= left <= max(0, deleted_at - now)


@pytest.mark.parametrize(
    ("configs", "changes", "expected"),
    [
        ({"retention.ms": "-1", "retention.bytes": "-1"}, {"age": None}, (math.inf, "")),
        ({"retention.ms": "0"}, {}, (0, "retention.ms")),
        ({"retention.ms": "1000"}, {"age": None}, (None, "its records have no timestamps")),
        ({"retention.ms": "1000", "delete.retention.ms": "1"}, {"age": -9}, (10, "retention.ms")),
        (
            {"cleanup.policy": "compact", "retention.bytes": "1", "delete.retention.ms": "9000"},
            {"age": -60},
            (9, "delete.retention.ms"),
        ),
        (
            {"cleanup.policy": "compact,delete", "retention.ms": "700000"}
            | {"delete.retention.ms": "900000"},
            {},
            (100, "retention.ms"),
        ),
        ({"retention.bytes": "3000"}, {}, (1200, "retention.bytes")),
        ({"retention.bytes": "3000"}, {"growth": 100}, (2, "retention.bytes")),
        (
            {"retention.bytes": "1000", "remote.storage.enable": "true"},
            {"log_bytes": 50},
            (0, "retention.bytes"),
        ),
    ],
)
def test_each_limit(configs, changes, expected):
    assert outlook(configs, BACKLOG._replace(**changes)) == pytest.approx(expected)


def test_only_a_partition_that_stays_behind_is_at_risk():
    earlier = Lag(TopicPartition("t", 0), 10, 20, 10, 5.0, 60.0, "retention.ms")
    assert is_at_risk(replace(earlier, position=19), earlier)
    assert not is_at_risk(replace(earlier, position=20, end=30), earlier)
    assert not is_at_risk(earlier, None)
    for left in (None, 3601, math.inf):
        assert not is_at_risk(replace(earlier, retention_left=left), earlier)
    compacted = replace(earlier, retention_limit="delete.retention.ms")
    assert is_at_risk(compacted, earlier)
    assert not is_at_risk(replace(compacted, position=11), earlier)


def test_durations_round_down():
    shown = [duration(each) for each in (None, 0, 59.9, 60, 3599, 7 * 86_400 - 1)]
    assert shown == ["unknown", "0s", "59s", "1m 0s", "59m 59s", "6d 23h"]
