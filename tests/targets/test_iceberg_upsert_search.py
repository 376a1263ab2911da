"""Finding replaced rows among files of any writer."""

import random
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFileContent
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.transforms import BucketTransform, IdentityTransform
from pyiceberg.types import LongType

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg import manifest_entries
from tailrace.targets.iceberg.protocol import Changes, Claim, Destination, Verdict
from tailrace.targets.iceberg.snapshots import commit_change
from tailrace.targets.iceberg.upserts import index, key_files, resolution, search
from tailrace.targets.iceberg.upserts.ids import Ids
from tailrace.targets.iceberg.upserts.resolution import Resolution, tidy
from tests.support.iceberg_local import SCHEMA, LocalCatalog


@pytest.fixture
def catalog(tmp_path):
    return LocalCatalog(tmp_path)


@pytest.fixture
def opened(monkeypatch):
    """The data files that are searched."""
    paths, read_rows = [], search.read_rows

    def noting(table, path, *rest):
        paths.append(path)
        return read_rows(table, path, *rest)

    monkeypatch.setattr(search, "read_rows", noting)
    return paths


def rows(*ids):
    return [{"id": number, "kind": f"k{number}"} for number in ids]


def claim(catalog, files=(), deleting=None, field_id=1):
    table, changes = catalog.table, None
    destination = Destination("db.t", "main", table.metadata.table_uuid)
    if deleting:
        ids = Ids("db.t", table.schema(), [field_id])
        layout = SimpleNamespace(
            destination=destination, locations=table.location_provider(), io=table.io
        )
        places = np.full(len(deleting), key_files.DELETED, np.int32)
        path = key_files.write(layout, ids, [pa.array(deleting, ids.arrow[0].type)], places)
        changes = Changes(path=path, id_fields=[field_id], count=1, key_bytes=8, places=[])
    return Claim(destination=destination, expected={}, offsets={}, files=files, changes=changes)


def commit(catalog, *claims):
    change = Resolution().change(catalog.table, "main", claims)
    commit_change(catalog, catalog.table, "main", change)


def test_keys_compare_exactly_even_if_all_hashes_are_equal(monkeypatch):
    monkeypatch.setattr(index, "hashes", lambda keys: np.full(len(keys), -7))
    chance = random.Random(5)

    def some(count):
        words = ["", "a", "ab", "b", "a\0"]
        return [
            (chance.choice(words), chance.choice(words), chance.randrange(3)) for _ in range(count)
        ]

    def encoded(keys):
        kinds = pa.large_string(), pa.large_string(), pa.int64()
        columns = zip(("", "", 0), *keys, strict=True)
        return index.encode([pa.array(*each)[1:] for each in zip(columns, kinds, strict=True)])

    held, wanted = some(60), [*some(200), ("", "", None)]
    last = {key: entry for entry, key in enumerate(held)}
    table = index.KeyIndex(encoded(held))
    assert table.find(encoded(wanted)).tolist() == [last.get(key, -1) for key in wanted]
    assert set(np.flatnonzero(table.is_last)) == set(last.values())


def test_bounds_and_buckets_of_id_columns_rule_files_out(catalog, opened):
    catalog.make(spec=PartitionSpec(PartitionField(1, 1000, BucketTransform(2), "id_bucket")))
    bucket = BucketTransform(2).transform(LongType())
    files = {}
    for start in (0, 100, 200):
        for number in (0, 1):
            ids = [each for each in range(start, start + 20) if bucket(each) == number]
            file = files[start, number] = catalog.file(rows(*ids), number)
            file.metrics.lower_bounds[1] = start.to_bytes(4, "little")
            file.metrics.upper_bounds[1] = (start + 19).to_bytes(8, "little")
    catalog.change(*files.values())
    gone = [0, next(each for each in range(219, 200, -1) if bucket(each) == bucket(0))]
    commit(catalog, claim(catalog, deleting=gone))
    assert set(opened) == {files[start, bucket(0)].path for start in (0, 200)}
    assert len(set(catalog.ids()) - set(gone)) == len(catalog.ids()) == 58


def test_cut_bounds_of_text_rule_files_out(catalog, opened):
    catalog.make()
    near, far = catalog.file(rows(10, 19)), catalog.file(rows(30))
    for file, lower, upper in (near, b"k1", b"k2"), (far, b"k3", b"k4"):
        file.metrics.lower_bounds[2], file.metrics.upper_bounds[2] = lower, upper
    catalog.change(near, far)
    commit(catalog, claim(catalog, deleting=["k19"], field_id=2))
    assert (opened, catalog.ids()) == ([near.path], [10, 30])


def test_after_a_conflict_only_what_has_changed_is_searched_again(catalog, opened):
    catalog.make()
    stays, moves, loses = (catalog.file(rows(at, at + 1, at + 2)) for at in (0, 10, 20))
    catalog.change(stays, moves, loses)
    attempts, claims = Resolution(), [claim(catalog, deleting=[0, 10, 20])]
    first = attempts.change(catalog.table, "main", claims)

    moved = catalog.file(rows(12, 11, 10))
    catalog.change(moved, catalog.deletes(loses, 1), removed=[catalog.live()[moves.path]])
    opened.clear()
    commit_change(catalog, catalog.table, "main", attempts.change(catalog.table, "main", claims))
    assert set(opened) == {moved.path, loses.path}
    assert catalog.ids() == [1, 2, 11, 12, 22]
    stale = {file.path for file in first.added if file.referenced_data_file != stays.path}
    assert attempts.leftovers == stale


def test_appends_and_other_id_columns_in_one_commit_keep_their_order(catalog):
    catalog.make()
    commit(
        catalog,
        claim(catalog, [catalog.file(rows(1, 2, 3))]),
        claim(catalog, deleting=[1, 4]),
        claim(catalog, [catalog.file(rows(4, 5))]),
        claim(catalog, deleting=["k2", "k5"], field_id=2),
    )
    assert catalog.ids() == [3, 4]


def test_a_key_file_goes_only_once_its_claim_is_settled(catalog):
    catalog.make()
    states = ("settled", "refused", "delayed", "impossible")
    claims = [claim(catalog, deleting=[1]) for _ in states]
    verdicts = {each.id: Verdict(state=state) for each, state in zip(claims, states, strict=True)}
    for _ in range(2):
        tidy(catalog.table, claims, verdicts)
    left = [catalog.warehouse.new_input(each.changes.path).exists() for each in claims]
    assert left == [False, True, True, True]


def test_delete_files_for_many_data_files_stay(catalog):
    catalog.make()
    first, second = catalog.file(rows(0, 1, 2)), catalog.file(rows(3, 4, 5))
    shared = catalog.deletes(first, 0).model_copy(update={"referenced_data_file": None})
    catalog.change(first, second, shared)
    commit(catalog, claim(catalog, deleting=[0, 1, 3]))
    assert catalog.ids() == [2, 4, 5]
    assert shared.path in catalog.live()


def test_a_file_with_no_field_ids_and_no_id_column_is_read_by_mapping_and_partition(catalog):
    mapping = {"schema.name-mapping.default": SCHEMA.name_mapping.model_dump_json()}
    spec = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "kind"))
    catalog.make(spec=spec, **mapping)
    files = [catalog.file(rows(1), "x"), catalog.file(rows(2), "y")]
    for number, file in enumerate(files, 1):
        pq.write_table(pa.table({"id": [number]}), file.path)
    catalog.change(*files)
    commit(catalog, claim(catalog, deleting=["x"], field_id=2))
    assert list(catalog.live()) == [files[1].path]


def test_a_file_that_is_not_parquet_stops_the_commit_with_its_name(catalog, monkeypatch):
    catalog.make()
    catalog.change(catalog.file(rows(1)))
    [file] = catalog.live().values()
    monkeypatch.setattr(resolution, "live_files", lambda *_: [file._replace(file_format="ORC")])
    with pytest.raises(Fatal, match=f"ORC file {file.path}"):
        commit(catalog, claim(catalog, deleting=[1]))


def test_equality_deletes_still_apply_to_old_rows_only(catalog, monkeypatch):
    catalog.make()
    catalog.change(catalog.file(rows(1, 2, 3, 4)))
    by_id = catalog._write(SCHEMA.select("id"), rows(1, 2), spec_id=0, partition=(), content=2)
    details = manifest_entries._details
    with monkeypatch.context() as foreign:
        foreign.setattr(manifest_entries, "_details", lambda m, *_: details(m, None, [1], None))
        catalog.change(by_id)
    assert catalog.ids() == [3, 4]
    commit(catalog, claim(catalog, deleting=[2, 3]), claim(catalog, [catalog.file(rows(2))]))
    assert catalog.ids() == [2, 4]
    assert catalog.live()[by_id.path].content == DataFileContent.EQUALITY_DELETES
