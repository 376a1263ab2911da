"""Telling echoes from a partition's own records, with no Kafka."""

import random

import numpy as np
import pytest

from tailrace.agents.mirror.echoes import Evidence, continued
from tailrace.agents.mirror.origins import Declarer, Route, Span
from tailrace.core.kernels import readonly
from tailrace.core.positions import Position, TopicPartition
from tailrace.wire.batches import HEADER, RawBatch

TP = TopicPartition("orders", 0)
OTHER, MARKED = 1, 2


@pytest.mark.parametrize("seed", range(50))
def test_no_history_of_a_reverse_mirror_lets_an_echo_pass_or_loses_a_record(seed):
    """It restarts with or without transactions, from the target topic or from an earlier one."""
    chance, spans, log, written = random.Random(seed), (), [], 0
    for is_last in (False,) * chance.randrange(6) + (True,):
        source, is_marked = chance.choice(["target", "old"]), is_last or chance.random() < 0.7
        spans = continued(spans, Span(written, source, is_marked))
        for _ in range(chance.randrange(5)):
            if chance.random() < 0.5:
                log.append((OTHER, "here"))
            else:
                log.append((MARKED if is_marked else -1, source))
                written = len(log)
    route, position = Route(source, "here", spans), Position(0, target_offset=written)
    evidence = Evidence(TP, "target", {"back": route}, {"back": position})
    headers = np.zeros(len(log), HEADER)
    headers["base"], headers["producer"] = range(len(log)), [producer for producer, _ in log]
    raw = RawBatch(TP, 0, len(log), 0, readonly(b""), headers)
    mixed = [span for span, _ in evidence.mixed_ranges(0)]

    passed = evidence.without_echoes(raw, {MARKED: Declarer("back", "id")}, mixed)

    foreign = [offset for offset, (_, source) in enumerate(log) if source != "target"]
    assert list(passed.headers["base"]) == [o for o in foreign if not any(o in m for m in mixed)]
    assert not mixed or any(not span.is_marked for span in spans)
    assert not list(evidence.mixed_ranges(len(log)))
