"""Metadata files: what survives a commit, and how little of it is parsed."""

import gzip
from pathlib import Path

import orjson
import pytest
from pyiceberg.table import StaticTable
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import RemoveSnapshotsUpdate, SetSnapshotRefUpdate
from pyiceberg.types import LongType

from tailrace.core.errors import Fatal, Transient
from tailrace.targets.iceberg.caches import Cache
from tests.support.iceberg_local import LocalCatalog, forget_everything


@pytest.fixture
def catalog(tmp_path):
    return LocalCatalog(tmp_path)


def current(catalog):
    return Path(catalog.pointers["db.t"])


def stored(catalog):
    return orjson.loads(current(catalog).read_bytes())


def overwrite(catalog, content):
    current(catalog).write_bytes(content)
    forget_everything()


def append(catalog, *ids):
    tables = [catalog.change(catalog.file([{"id": number}])) for number in ids]
    return [table.current_snapshot().snapshot_id for table in tables]


def test_what_another_engine_added_survives(catalog):
    catalog.make()
    first, second = append(catalog, 1, 2)
    before = stored(catalog)
    blob = {"type": "new-sketch", "snapshot-id": first, "sequence-number": 1, "fields": [1]}
    sizes = {"file-size-in-bytes": 9, "file-footer-size-in-bytes": 4}
    before["statistics"] = [
        {"snapshot-id": each, "statistics-path": "s", "blob-metadata": [blob], **sizes}
        for each in (first, second)
    ]
    before["refs"]["v1"] = {"snapshot-id": second, "type": "tag"}
    parts = before["snapshots"][1], before["schemas"][0], before["partition-specs"][0]
    for part in (before, before["refs"]["v1"], *parts):
        part["x-vendor"] = [2**63 - 1]
    overwrite(catalog, orjson.dumps(before))

    append(catalog, 3)
    catalog.table.update_schema().add_column("more", LongType()).commit()
    catalog.commit(catalog.table, (), [RemoveSnapshotsUpdate(snapshot_ids=[first])])
    after = stored(catalog)
    assert after["x-vendor"] == before["x-vendor"]
    assert (after["snapshots"][0], after["schemas"][0], after["partition-specs"][0]) == parts
    assert after["refs"]["v1"] == before["refs"]["v1"]
    assert after["statistics"] == before["statistics"][1:]
    assert [each["snapshot-id"] for each in after["snapshot-log"]] == [
        each["snapshot-id"] for each in after["snapshots"]
    ]


def test_a_commit_parses_no_history(catalog, monkeypatch):
    catalog.make()
    ids = append(catalog, *range(5))
    forget_everything()
    with monkeypatch.context() as patch:
        patch.setattr(Snapshot, "model_validate_json", None)
        ids += append(catalog, 5)
    assert [each.snapshot_id for each in catalog.table.snapshots()] == ids[-1:]
    assert [each.snapshot_id for each in catalog.history(catalog.table)] == ids
    whole = StaticTable.from_metadata(catalog.pointers["db.t"])
    assert [entry.snapshot_id for entry in whole.history()] == ids


def test_a_ref_can_move_to_an_old_snapshot(catalog):
    catalog.make()
    first, _ = append(catalog, 1, 2)
    update = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=first)
    assert catalog.commit(catalog.table, (), [update]).current_snapshot().snapshot_id == first
    assert catalog.ids("id > 0") == [1]


def test_gzip_is_read_and_written(catalog):
    catalog.make(**{"write.metadata.compression-codec": "gzip"})
    append(catalog, 1)
    forget_everything()
    append(catalog, 2)
    assert current(catalog).name.endswith(".gz.metadata.json")
    assert len(orjson.loads(gzip.decompress(current(catalog).read_bytes()))["snapshots"]) == 2
    assert StaticTable.from_metadata(catalog.pointers["db.t"]).scan().count() == 2


@pytest.mark.parametrize(("deletes", "left"), [("TRUE", [3, 4, 5]), ("false", [0, 1, 2, 3, 4, 5])])
def test_the_log_of_earlier_files_is_cut_and_they_may_be_deleted(catalog, deletes, left):
    catalog.make(
        **{
            "write.metadata.previous-versions-max": "2",
            "write.metadata.delete-after-commit.enabled": deletes,
        }
    )
    append(catalog, *range(5))
    log = [Path(entry["metadata-file"]).name[:5] for entry in stored(catalog)["metadata-log"]]
    assert log == ["00003", "00004"]
    assert sorted(int(path.name[:5]) for path in current(catalog).parent.glob("*.json")) == left


def test_a_version_1_file_with_only_the_required_members(catalog):
    catalog.make(**{"format-version": "1"})
    append(catalog, 1)
    old = "format-version table-uuid location last-updated-ms last-column-id schema partition-spec"
    names = [*old.split(), "snapshots", "current-snapshot-id"]
    overwrite(catalog, orjson.dumps({name: stored(catalog)[name] for name in names}))
    append(catalog, 2)
    catalog.table.update_schema().add_column("more", LongType()).commit()
    after = stored(catalog)
    assert [field["name"] for field in after["schema"]["fields"]] == ["id", "kind", "more"]
    assert not any("sequence-number" in snapshot for snapshot in after["snapshots"])
    assert None not in after.values()
    assert catalog.ids() == [1, 2]


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b"\x1f\x8bjunk", b'{"snapshots":[1]}'])
def test_a_damaged_file_is_named(catalog, content):
    catalog.make()
    overwrite(catalog, content)
    with pytest.raises(Fatal, match=r"cannot read the metadata file .*00000-"):
        catalog.find("db.t")


def test_a_missing_file_is_not_a_missing_table(catalog):
    catalog.make()
    current(catalog).unlink()
    forget_everything()
    with pytest.raises(Transient, match=r"cannot load table db\.t"):
        catalog.find("db.t")


def test_a_cache_keeps_within_its_bound():
    cache = Cache(10, len)
    for name in ("aaaa", "bbbb", "cccc", "far too long"):
        cache.put(name, name)
    assert [cache.get(name, str) for name in ("aaaa", "cccc", "far too long")] == ["", "cccc", ""]
