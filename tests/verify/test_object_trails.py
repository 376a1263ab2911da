"""Random archives against their sources, in windows so small that every edge is met."""

import io
import random
from contextlib import closing
from typing import NamedTuple

import fastavro
import numpy as np
import pyarrow as pa
import pytest

from tailrace.agents.verify.objects import trail
from tailrace.agents.verify.objects.contents import Contents, Printed
from tailrace.agents.verify.objects.findings import Ground
from tailrace.agents.verify.objects.meaning import of_json
from tailrace.agents.verify.objects.sheets import Sheet, Shelf
from tailrace.agents.verify.report import Report
from tailrace.agents.verify.verdict import conclude
from tailrace.core.positions import TopicPartition
from tailrace.formats.files import readers
from tailrace.targets.objects.store import Found, Listed
from tests.support.verify import problems

TP, COUNT, CUT = TopicPartition("t", 0), 300, 100


class Record(NamedTuple):
    offset: int
    lane: int
    shape: int
    content: int


class Numbers(Contents):
    def expect(self, records):
        raise NotImplementedError

    def read(self, file):
        while piece := file.read(5 * 8):
            prints = np.frombuffer(piece, np.uint64)
            yield Printed(prints, prints)


class Bucket(dict):
    def url(self, name):
        return name

    async def read(self, name, start, end):
        return np.array([record.content for record in self[name]], np.uint64).tobytes()

    async def find(self, name):
        return Found({"tailrace-file": f"{int(name) // CUT}-0"}, "")


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    for name, value in {"WINDOW": 32, "MARGIN": 8, "MAX_OPEN": 2, "STRIDE": 2}.items():
        monkeypatch.setattr(trail, name, value)


def archived(rng, contents, shapes=1):
    lanes, most = rng.choice((1, 2, 7)), rng.choice((5, 40, CUT))
    records, files, current = [], Bucket(), {}
    for offset in range(COUNT):
        shape = rng.randrange(shapes)
        content = rng.randrange(contents) if contents else offset
        records.append(record := Record(offset, (rng.randrange(lanes) + 1) << 40, shape, content))
        place = record.lane, shape, offset // CUT
        if place not in current or len(current[place]) == most:
            current[place] = files[str(offset)] = []
        current[place].append(record)
    return records, files


async def followed(records, files, span=range(COUNT), *, is_compacted=False, interleaves=False):
    report = Report({TP: span})
    ground = Ground(TP, span, is_compacted, span.stop < COUNT, interleaves)
    sheets = [Sheet(Listed(name, 1), int(name), rows[0].lane) for name, rows in files.items()]
    sheets = sorted((sheet for sheet in sheets if sheet.start < span.stop), key=lambda s: s.start)
    records = [record for record in records if record.offset in span]
    with closing(Shelf(files, report)) as shelf:
        followed = trail.Trail(ground, sheets, Numbers(), shelf, report)
        for start in range(0, len(records), 11):
            offsets, lanes, _, prints = np.array(records[start : start + 11], np.uint64).T
            report.read(TP, offsets := offsets.astype(np.int64))
            await followed.expect(trail.Wanted(offsets, lanes, prints + lanes, prints))
        await followed.finish()
    return conclude(report, 1000)


@pytest.mark.parametrize("contents", [0, 1, 3], ids=["distinct", "all alike", "few"])
async def test_no_false_alarm_whatever_the_range_and_compaction(contents):
    for seed in range(25):
        rng = random.Random(seed)
        shapes, is_compacted = rng.choice((1, 2)), rng.random() < 0.5
        records, files = archived(rng, contents, shapes)
        span = range(
            rng.choice((0, rng.randrange(140))), rng.choice((COUNT, rng.randrange(160, 290)))
        )
        if is_compacted:
            records = [r for r in records if r.offset > 250 or rng.random() < 0.3]
        options = {"is_compacted": is_compacted, "interleaves": shapes > 1}
        report = await followed(records, files, span, **options)
        assert report["findings"] == [], seed
        assert report["verdict"] == "ok" or (contents and shapes > 1), seed


def spoil(rng, files, fault):
    """Returns the offsets at which it may be reported."""
    rows = rng.choice([rows for rows in files.values() if len({r.content for r in rows}) > 1])
    at = rng.choice([at for at in range(len(rows) - 1) if rows[at].content != rows[at + 1].content])
    if fault == "reordered":
        rows[at : at + 2] = rows[at + 1], rows[at]
        return {rows[at].offset, rows[at + 1].offset}
    row = rows[at := at + rng.randrange(2)]
    others = {"missing": [], "doubled": [row, row], "changed": [row._replace(content=1 << 30)]}
    rows[at : at + 1] = others[fault]
    return {row.offset}


@pytest.mark.parametrize("fault", ["missing", "doubled", "changed", "reordered"])
async def test_a_fault_is_found_and_among_distinct_records_is_placed(fault):
    for seed in range(25):
        rng = random.Random(seed)
        records, files = archived(rng, contents := rng.choice((0, 0, 3)))
        offsets = spoil(rng, files, fault)
        report = await followed(records, files)
        assert report["verdict"] == "problems", seed
        if not contents:
            ((kind, _, first, last),) = problems(report)
            assert (kind, {first, last} <= offsets) == (fault, True), seed


@pytest.mark.parametrize("is_compacted", [False, True], ids=["one long file", "many emptied files"])
async def test_rows_of_records_that_are_gone_are_not_held(monkeypatch, is_compacted):
    monkeypatch.setattr(trail, "MAX_ROWS", 10)
    most, filled, fill = 0, set(), Shelf.fill

    async def watched(self, sheet, contents, count):
        nonlocal most
        await fill(self, sheet, contents, count)
        filled.add(sheet)
        most = max(most, sum(len(each.rows) for each in filled))

    monkeypatch.setattr(Shelf, "fill", watched)
    records, size = [Record(offset, 1, 0, offset) for offset in range(COUNT)], 5
    files = {str(at): records[at : at + size] for at in range(0, COUNT, size)}
    if is_compacted:
        report = await followed(records[250:], Bucket(files), is_compacted=True)
    else:
        report = await followed(records, Bucket({"0": records}), range(250, COUNT))
    assert (report["verdict"], [*report["other_rows"].values()]) == ("ok", [250])
    assert most < 100


def test_json_prints_differ_with_each_byte_that_bears_meaning():
    text = b'{"a":[1,-2.5,true,null,"x\\ny",[],{}],"b":{"a":1e3,"c":[[7],8]}},\n'
    others = [text[:at] + b"9" + text[at + 1 :] for at in range(len(text))]
    others += [text[:at] for at in range(len(text))]
    others += [text.replace(b"1,-2.5", b"-2.5,1"), text.replace(b"[[7],8]", b"[7,[8]]")]
    prints = of_json(pa.array([text, *others]))
    assert prints[0] not in prints[1:]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_avro_of_each_codec_is_read_and_any_damage_is_a_known_error(codec):
    fastavro.writer(out := io.BytesIO(), "long", range(200), codec, sync_interval=100)
    body = out.getvalue()
    assert pa.concat_arrays([*readers.avro_rows(io.BytesIO(body))]).to_pylist() == [*range(200)]
    refused = 0
    for at in range(0, len(body), 3):
        try:
            [*readers.avro_rows(io.BytesIO(body[:at] + bytes([body[at] ^ 0x55]) + body[at + 1 :]))]
        except readers.MALFORMED:
            refused += 1
    assert refused > 20


@pytest.mark.parametrize("size", range(3, 12))
def test_lines_are_whole_wherever_a_piece_ends(monkeypatch, size):
    monkeypatch.setattr(readers, "PIECE_BYTES", size)
    file = io.BytesIO(b"[\n1,\n2222222222222,\n33\n]")
    rows = readers.text_rows(file, b",\n", b"[\n", b"\n]")
    assert pa.concat_arrays([*rows]).to_pylist() == [b"1,\n", b"2222222222222,\n", b"33,\n"]
