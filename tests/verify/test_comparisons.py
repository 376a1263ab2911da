"""The comparisons and the report, against plain Python on seeded inputs."""

import random
import tracemalloc
from collections import Counter
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from tailrace.agents.verify import spill
from tailrace.agents.verify.keyed import Keyed
from tailrace.agents.verify.ordered import InOrder
from tailrace.agents.verify.prints import of_column, of_rows
from tailrace.agents.verify.report import PROBLEMS, Report
from tailrace.agents.verify.unordered import ByOffset, Unordered
from tailrace.agents.verify.verdict import conclude
from tailrace.core.positions import TopicPartition
from tests.support.verify import problems

TP, OTHER = TopicPartition("t", 0), TopicPartition("t", 1)
SEEDS = range(9)


@pytest.fixture(params=[256, spill.CHUNK])
def chunk(request, monkeypatch):
    """With the small one, these inputs are many times what memory may hold."""
    monkeypatch.setattr(spill, "CHUNK", request.param)


def numbers(values):
    return np.array([*values], np.int64)


def prints(values):
    return of_column(numbers(values))


def having_read(count, *partitions):
    report = Report(dict.fromkeys(partitions or [TP], range(count)))
    for tp in report.tallies:
        report.read(tp, range(count))
    return report


def found(report):
    offsets = {kind: set(report.having(kind, TP)) for kind in PROBLEMS}
    return {kind: some for kind, some in offsets.items() if some}


def totals(report):
    return {kind: n for kind, n in conclude(report, 0)["totals"].items() if kind in PROBLEMS and n}


async def in_order(source, target, due=None, **leeway):
    due = len(source) if due is None else due
    report = having_read(due)
    async with InOrder(report, TP) as order:
        vars(order).update(leeway)
        order.expect(np.arange(due), prints(source[:due]), True)
        order.expect(np.arange(due, len(source)), prints(source[due:]), False)
        for start in range(0, len(target), 333):
            order.found(prints(target[start : start + 333]))
    return report


def spoil(rng, count):
    """A copy of range(count) with faults that lie apart, and the offsets of each kind."""
    target, planted = [[offset] for offset in range(count)], {}
    for start in rng.sample(range(20, count - 40, 40), rng.randrange(8)):
        kind, run = rng.choice(PROBLEMS[:4]), range(start, start + rng.randint(1, 8))
        planted.setdefault(kind, set()).update(run)
        for offset in run if kind != "doubled" else ():
            target[offset] = [offset + count] if kind == "changed" else []
        if kind in ("doubled", "reordered"):
            target[start + 25] += run
    return [each for some in target for each in some], planted


@pytest.mark.parametrize("seed", SEEDS)
async def test_in_order_names_each_planted_fault(seed, chunk):
    target, planted = spoil(random.Random(seed), 3000)
    report = await in_order([*range(3000)], target)
    verdict = conclude(report, 100)
    assert found(report) == planted
    assert verdict["verdict"] == ("problems" if planted else "ok")
    assert verdict["totals"]["matched"] == 3000 - sum(map(len, planted.values()))


@pytest.mark.parametrize("seed", SEEDS)
async def test_among_identical_records_in_order_passes_only_a_true_copy(seed, chunk):
    rng = random.Random(seed)
    source = [rng.randrange(rng.choice([1, 2, 5])) for _ in range(900)]
    ahead = rng.randint(800, 900)
    assert conclude(await in_order(source, source[:ahead], due=800), 0)["verdict"] == "ok"
    at = rng.randrange(900)
    assert totals(await in_order(source, source[:at] + source[at + 1 :]))["missing"] == 1
    assert totals(await in_order(source, source[: at + 1] + source[at:]))["doubled"] == 1
    if (shuffled := rng.sample(source, 900)) != source:
        assert totals(await in_order(source, shuffled)).keys() == {"reordered"}


async def test_in_order_finds_its_place_after_faults_longer_than_memory(chunk):
    source = [*range(9000)]
    target = source[:1000] + source[3000:6000] + source[4000:7000] + [*range(-1500, 0)]
    report = await in_order(source, target + source[8500:])
    verdict = conclude(report, 100)
    assert problems(verdict) == [
        ("missing", 0, 1000, 2999),
        ("doubled", 0, 4000, 5999),
        ("changed", 0, 7000, 8499),
    ]


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_long_history_before_the_source_raises_no_alarm(seed, chunk):
    rng = random.Random(seed)
    history = [rng.randrange(5) for _ in range(3000)]
    report = await in_order(history[-100:], history, has_earlier=True)
    assert conclude(report, 0)["verdict"] == "ok"
    report = await in_order([seed, 100], [*range(-3000, 0), seed, -1, 100], others="foreign")
    assert conclude(report, 0)["verdict"] == "ok"


async def test_in_order_excuses_only_as_much_as_retention_can_have_taken():
    source = [*range(100)]
    verdict = conclude(await in_order(source, source[30:], expired=20), 100)
    assert (problems(verdict), verdict["accounted"]) == ([("missing", 0, 20, 29)], {"expired": 20})
    verdict = conclude(await in_order(source, [-1, -2, *source], has_earlier=True), 100)
    assert (verdict["verdict"], verdict["other_rows"]) == ("ok", {"outside": 2})
    assert totals(await in_order(source, [0, -1, *source[1:]], has_earlier=True)) == {
        "unexpected": 1
    }


@pytest.mark.parametrize("seed", SEEDS)
async def test_by_offset_names_each_planted_fault(seed, chunk):
    target, planted = spoil(random.Random(seed), 3000)
    report, offsets = having_read(3000), numbers(target) % 3000
    async with ByOffset(report) as comparison:
        comparison.expect(TP, np.arange(3000), prints(range(3000)), True)
        comparison.found_at(TP, offsets, prints(target))
        comparison.found_at(TP, numbers([3000]), prints([7]))
        comparison.found_at(OTHER, numbers([1]), prints([7]))
        comparison.check_order(TP, offsets[1000:], comparison.check_order(TP, offsets[:1000]))
    assert conclude(report, 100)["other_rows"] == {"outside": 2}
    assert found(report) == planted


@pytest.mark.parametrize("seed", SEEDS)
async def test_unordered_counts_as_a_multiset_does(seed, chunk):
    rng = random.Random(seed)
    values = rng.choice([3, 500, 5000])
    due, ahead = ([rng.randrange(values) for _ in range(count)] for count in (2000, 100))
    target = due[rng.randrange(3) :] + ahead[:50] + rng.choices(range(-9, values), k=seed % 4)
    report = having_read(2000)
    async with Unordered(report) as comparison:
        comparison.expect(TP, np.arange(2000), prints(due), True)
        comparison.found(prints(rng.sample(target, len(target))))
        comparison.expect(TP, np.arange(2000, 2100), prints(ahead), False)
    surplus = Counter(target) - Counter(due) - Counter(ahead)
    expected = Counter(
        missing=(Counter(due) - Counter(target)).total(),
        doubled=len(surplus.keys() & {*due, *ahead}),
        unexpected=sum(n for value, n in surplus.items() if value not in {*due, *ahead}),
    )
    assert totals(report) == +expected


@pytest.mark.parametrize("seed", SEEDS)
async def test_keyed_wants_the_last_change_of_each_key(seed, chunk):
    rng = random.Random(seed)
    keys = [rng.randrange(900) for _ in range(3000)]
    deletes = np.array([rng.random() < 0.2 for _ in keys])
    due, reached = 2900, rng.randint(2900, 3000)
    lasts = {key: offset for offset, key in enumerate(keys[:reached])}
    table = {key: [offset] for key, offset in lasts.items() if not deletes[offset]}
    settled = [key for key in lasts if key not in keys[due:]]
    lost, doubled, changed, *rest = rng.sample([key for key in settled if key in table], 50)
    stale = next(k for k in rest if (at := keys.index(k)) < lasts[k] and not deletes[at])
    undead = next(key for key in settled if key not in table)
    planted = {}
    if seed % 3:
        table |= {lost: [], doubled: table[doubled] * 2, changed: [-1], undead: [-1]}
        table[stale] = [keys.index(stale)]
        chosen = zip(PROBLEMS, (lost, doubled, changed, stale, undead), strict=True)
        planted = {kind: {lasts[key]} for kind, key in chosen}
    report = having_read(due)
    async with Keyed(report) as comparison:
        for start in range(0, 3000, 100):
            part = slice(start, start + 100)
            offsets = np.arange(3000)[part]
            changes = prints(keys[part]), prints(offsets)
            comparison.expect(TP, offsets, *changes, start < due, deletes=deletes[part])
        rows = [(key, value) for key, values in table.items() for value in values]
        comparison.found(*map(prints, zip(*rows, strict=True)))
    verdict = conclude(report, 100)
    assert found(report) == planted
    assert verdict["verdict"] == ("problems" if planted else "ok")
    assert verdict["accounted"] == {"superseded": due - len(set(keys[:due]))}


@pytest.mark.parametrize(("shown", "verdict"), [(11, "ok"), (21, "ok"), (10, "problems")])
async def test_a_key_in_two_partitions_may_show_the_last_of_either(shown, verdict):
    report = having_read(2, TP, OTHER)
    async with Keyed(report) as comparison:
        comparison.expect(TP, np.arange(2), prints([1, 1]), prints([10, 11]), True)
        comparison.expect(OTHER, np.arange(2), prints([1, 1]), prints([20, 21]), True)
        comparison.found(prints([1]), prints([shown]))
    assert conclude(report, 100)["verdict"] == verdict


async def test_a_range_of_keys_that_is_too_full_is_split(monkeypatch):
    monkeypatch.setattr(spill, "CHUNK", 64)
    report, keys = having_read(2000), np.arange(2000, dtype=np.uint64)
    async with Unordered(report) as comparison:
        for part in np.split(keys, 40):
            comparison.expect(TP, part.astype(np.int64), part, True)
            comparison.found(part[part != 777])
    assert found(report) == {"missing": {777}}


async def test_memory_does_not_grow_with_the_input(monkeypatch):
    monkeypatch.setattr(spill, "CHUNK", 1 << 13)
    await in_order([1, 2], [2, 1])
    report, step = having_read(1_000_000), 10_000
    tracemalloc.start()
    try:
        async with Unordered(report) as comparison:
            for start in range(0, 1_000_000, step):
                offsets = np.arange(start, start + step)
                comparison.expect(TP, offsets, of_column(offsets), True)
                comparison.found(of_column(offsets))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert conclude(report, 0)["verdict"] == "ok"
    assert peak < 1_000_000 * spill.ROW.itemsize / 4


def test_what_was_not_compared_never_passes():
    report = having_read(10)
    report.compared(TP, range(6))
    report.absent("filtered", TP, range(6, 8))
    verdict = conclude(report, 100)
    assert (verdict["verdict"], verdict["totals"]["matched"]) == ("incomplete", 6)
    assert [(gap["first"], gap["last"]) for gap in verdict["unchecked"]] == [(8, 9)]
    assert conclude(having_read(0), 100)["verdict"] == "incomplete"


def test_findings_span_gaps_in_the_log_and_are_capped():
    report = Report({TP: range(100)})
    report.read(TP, np.arange(0, 100, 2))
    report.compared(TP, range(100))
    report.problem("missing", TP, numbers([2, 4, 6, 10, 20]))
    verdict = conclude(report, 2)
    assert problems(verdict) == [("missing", 0, 2, 6), ("missing", 0, 10, 10)]
    assert (verdict["more_findings"], verdict["totals"]["missing"]) == (True, 5)


def test_a_doubt_excuses_only_its_own_offsets_and_problems():
    report = having_read(10)
    report.compared(TP, range(10))
    report.problem("changed", TP, range(3, 7))
    report.problem("doubled", TP, range(1))
    report.doubt("other settings", TP, range(5), ["changed"])
    verdict = conclude(report, 100)
    assert problems(verdict) == [("doubled", 0, 0, 0), ("changed", 0, 5, 6)]
    assert [(gap["why"], gap["count"]) for gap in verdict["unchecked"]] == [("other settings", 2)]


MAP = pa.map_(pa.string(), pa.int8())
COLUMNS = [
    pa.array([None, b"", b"\0", b"\0" * 8, b"\0" * 9, b"a" * 16, b"a" * 15 + b"b"]),
    pa.array([None, 0, -1, 2**63 - 1]),
    pa.array([None, True, False]),
    pa.array([None, 0.0, float("nan"), float("inf"), 1e-300]),
    pa.array([None, *map(Decimal, ("0", "1", "10", "0.1", "-1"))]),
    pa.array([None, date(1, 1, 1), date(1970, 1, 1), date(9999, 12, 31)]),
    pa.array([None, 0, 1], pa.time32("s")),
    pa.array([None, (1, 0, 0), (0, 1, 0)], pa.month_day_nano_interval()),
    pa.array([None, [], [None], [[]], [[], []], [[1], [2]], [[1, 2]], [[2, 1]]]),
    pa.array([None, [1, 2], [2, 1]], pa.list_(pa.int8(), 2)),
    pa.array([None, {"a": None}, {"a": 1, "b": 2}, {"a": 2, "b": 1}]),
    pa.array([None, [], [("a", None)], [("a", 1), ("b", 2)], [("a", 2), ("b", 1)]], MAP),
    pa.array([None, "a", "b"]).dictionary_encode(),
    pa.array([None, b"0" * 16, b"1" * 16], pa.uuid()),
    pa.UnionArray.from_sparse(
        pa.array([0, 1, 0], "int8"), [pa.array([1, 2, 3]), pa.array([*"abc"])]
    ),
]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
def test_different_values_have_different_prints_wherever_they_lie(column):
    whole = of_column(column).tolist()
    assert len(set(whole)) == len(column)
    assert of_column(pa.chunked_array([column[:1], column[1:2], column[2:]])).tolist() == whole


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pa.array([-1], pa.int8()), pa.array([-1])),
        (pa.array(["é"], pa.large_string()), pa.array(["é".encode()])),
        (pa.array(["é"], pa.string_view()), pa.array(["é"]).dictionary_encode()),
        (pa.array([1.5, -0.0], pa.float32()), pa.array([1.5, 0.0])),
        (pa.array([-5], pa.timestamp("ms")), pa.array([-5000], pa.timestamp("us", "UTC"))),
        (pa.array([Decimal("10.50")]), pa.array([Decimal("10.5")], pa.decimal256(60, 20))),
        (pa.array([[("a", 1), ("b", 2)]], MAP), pa.array([[("b", 2), ("a", 1)]], MAP)),
    ],
)
def test_a_row_is_the_same_however_it_is_held(one, other):
    wider = pa.table({"new": pa.nulls(len(one)), "b": other, "a": other})
    assert of_rows({"a": one, "b": one}).tolist() == of_rows(wider).tolist()
