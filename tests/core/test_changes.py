"""The rows that a change came from."""

import numpy as np
import pyarrow as pa

from tailrace.core.changes import Originals


def test_originals_follow_any_joins_and_takes():
    chance = np.random.default_rng(1)
    for _ in range(100):
        some, expected = [], []
        for part in range(chance.integers(1, 5)):
            texts = [f"{part}-{row}" for row in range(chance.integers(0, 6))]
            rows = chance.permutation(len(texts))[: chance.integers(0, 6)]
            batch = pa.record_batch({"text": pa.array(texts, pa.string())})
            some.append(Originals.of(batch).take(rows))
            expected += [texts[row] for row in rows]
        rows = chance.permutation(len(expected))[: chance.integers(0, 12)]
        joined = Originals.joined([Originals.joined(some[:2]), *some[2:]])
        assert joined.take(rows).gathered()["text"].to_pylist() == [expected[row] for row in rows]
