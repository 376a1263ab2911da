"""The tables of a transfer into Iceberg."""

from operator import itemgetter

import numpy as np
import pyarrow as pa
import pytest

from tailrace.core.changes import Changes, Table
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.formats.parsers.origins import sources_of
from tailrace.formats.parsers.settings import ParserSettings
from tailrace.testing import FakeKafka
from tests.transfer.runs import APPENDS, DEBEZIUM, UNAVAILABLE, UPSERTS, Run
from tests.transfer.targets.files import Iceberg
from tests.transfer.test_serializers import rows

pytestmark = pytest.mark.slow


@pytest.fixture
def run(request):
    target = Iceberg(request.getfixturevalue, "events")
    target.fake = FakeKafka()
    return Run(target)


def table(run, name="events"):
    return run.target.catalog.load_table(f"default.{name}")


@pytest.mark.parametrize(("keys", "ids"), [(APPENDS, set()), (UPSERTS, {"id"})])
async def test_only_a_table_of_upserts_has_identifiers(run, keys, ids):
    run.send({"id": 1, "amount": 1})
    await run.deliver(keys)
    assert table(run).schema().identifier_field_names() == ids


async def test_an_existing_table_keeps_its_types(run):
    catalog = run.target.catalog
    catalog.create_namespace("default")
    columns = {"own": pa.string(), "amount": pa.int32(), "id": pa.int64()}
    catalog.create_table("default.events", pa.schema(columns))
    for changes in ([(1, 1), (2, 2**31)], [(1, 2**31 - 1), (1, -(2**31) - 1)]):
        run.send(*({"id": key, "amount": amount} for key, amount in changes))
        await run.deliver(UPSERTS)
    assert run.rows("id", "amount", "own") == [(1, 2**31 - 1, None)]
    assert run.rows("_offset", suffix="_unparsed") == [1, 3]


async def test_every_type_of_column_arrives(run, monkeypatch):
    given = rows()

    def parse(records):
        sources = sources_of(records.origin, records.offsets, np.ones(2, np.int32))
        return [
            Changes(Table("", "events", given.schema, ("id",)), given, sources, records.offsets)
        ]

    monkeypatch.setattr(ParserSettings, "make_parser", lambda settings: parse)
    run.send(b"", b"")
    await run.deliver({})
    assert sorted(run.target.read("events"), key=itemgetter("id")) == given.to_pylist()


async def test_a_row_moves_between_partitions_and_bad_rows_have_none(run):
    keys = UPSERTS | {"iceberg.tables.default-partition-by": "amount"}
    for amount in (1, 2):
        run.send({"id": 1, "amount": amount}, {"id": 1 + amount, "amount": 1}, b"{")
        await run.deliver(keys)
    assert run.rows("id", "amount") == [(1, 2), (2, 1), (3, 1)]
    assert run.rows("_offset", suffix="_unparsed") == [2, 5]
    assert [field.name for field in table(run).spec().fields] == ["amount"]


async def test_an_update_that_leaves_a_value_out_is_set_aside(run):
    run.change("c", 1, body="stored")
    run.change("u", 1, body=UNAVAILABLE)
    await run.deliver(DEBEZIUM)
    assert run.rows("id", "body") == [(1, "stored")]
    assert "replaced whole" in run.rows("reason", suffix="_unparsed")[0]


async def test_names_become_plain_and_two_tables_do_not_merge(run):
    run.send({"id": 1, "amount": 1})
    await run.deliver(UPSERTS | {"table.name": "../My Table"})
    assert table(run, "___my_table").location().endswith("/warehouse/default/___my_table")
    run.send({"id": 2, "amount": 2})
    with pytest.raises(Fatal, match="would both be"):
        await run.deliver(UPSERTS | {"table.name": "../my table"})


async def test_the_keys_that_route_records_are_refused(run):
    with pytest.raises(InvalidConfig, match="the parser"):
        await run.deliver(APPENDS | {"iceberg.tables": "db.t"})
