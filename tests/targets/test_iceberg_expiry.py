"""Snapshot expiry and file removal on a real catalog and store."""

from types import SimpleNamespace

import pytest
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.statistics import StatisticsFile
from pyiceberg.table.update import RemoveSnapshotRefUpdate

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg import metadata_files
from tailrace.targets.iceberg.snapshots import Change, commit_change
from tailrace.targets.iceberg.upkeep.expiry import expire, expiries
from tailrace.targets.iceberg.upkeep.orphans import remove_orphans
from tailrace.targets.iceberg.upkeep.removal import remove_expired
from tests.support import catalogs
from tests.support.iceberg_sink import Lake
from tests.support.iceberg_upkeep import DAY, HOUR, Plot, before_commit, finish


@pytest.fixture
def lake(minio, bucket, tmp_path):
    return Lake(minio, bucket, tmp_path)


def set_properties(plot, properties):
    plot.foreign().transaction().set_properties(properties).commit_transaction()


def test_files_outlast_their_snapshot_by_the_grace_time_and_then_all_go(lake):
    plot = Plot(lake)
    plot.append_foreign()
    plot.append(files=8)
    read = plot.delete([4, 5])
    began = plot.table().metadata_location
    plot.compact()
    expire(plot.site())
    plot.ahead += HOUR / 2
    plot.append(files=7, count=30)
    head = plot.compact()
    expire(plot.site())
    finish(remove_expired(plot.site()))
    assert plot.snapshots() == [head]
    assert [row["id"] for row in plot.duck(read, location=began)] == plot.model[read]

    plot.ahead += HOUR * 3 / 4
    finish(remove_expired(plot.site()))
    assert len(expiries(plot.table())) == 1
    # The second expiry's readers still need the file that the first compaction wrote.
    assert len([path for path in plot.stored() if path.endswith(".parquet")]) == 1 + 1 + 7 + 1

    plot.ahead += HOUR
    finish(remove_expired(plot.site()))
    assert plot.stored() == plot.reachable()
    assert not expiries(plot.table())
    plot.check()


def test_tags_branches_staged_snapshots_and_statistics_keep_their_files(lake):
    plot = Plot(lake)
    tagged = plot.append(files=3)
    forked = plot.append(files=3)
    analyzed = plot.append(files=2)
    table = plot.foreign()
    table.manage_snapshots().create_tag(tagged, "v1").create_branch(forked, "dev").commit()
    path = f"{table.location()}/metadata/1.stats"
    metadata_files.put(table.io, path, b"statistics")
    sizes = {"file_size_in_bytes": 10, "file_footer_size_in_bytes": 1, "blob_metadata": []}
    statistics = StatisticsFile(snapshot_id=analyzed, statistics_path=path, **sizes)
    table.update_statistics().set_statistics(statistics).commit()
    plot.foreign().manage_snapshots().create_branch(analyzed, "staging").commit()
    plot.branch, ids = "staging", set(plot.ids)
    staged = plot.append_foreign()
    plot.catalog.commit(plot.table(), (), [RemoveSnapshotRefUpdate(ref_name="staging")])
    plot.branch, plot.ids = "main", ids
    plot.append()
    head = plot.compact()

    plot.expire_and_remove()

    assert plot.snapshots() == [tagged, forked, analyzed, staged, head]
    assert plot.stored() == plot.reachable() | {path}
    plot.check()

    plot.foreign().manage_snapshots().remove_tag("v1").remove_branch("dev").commit()
    plot.expire_and_remove()
    assert plot.snapshots() == [analyzed, staged, head]
    assert plot.stored() == plot.reachable() | {path}


def test_a_file_that_another_writer_brought_back_stays(lake):
    plot = Plot(lake)
    plot.append()
    [file] = plot.live()
    plot.commit([], Operation.DELETE, [file])
    plot.commit([])
    plot.foreign().add_files([file.path], check_duplicate_files=False)
    back = plot.note()
    plot.ids.clear()
    plot.commit([], Operation.DELETE, plot.live())
    plot.expire_and_remove(**{"tailrace.iceberg.retention.min.snapshots": "3"})
    assert len(plot.snapshots()) == 3
    plot.check(back)


def test_a_tag_that_comes_first_stops_the_expiry(lake):
    plot = Plot(lake)
    first = plot.append(files=8)
    plot.compact()
    before_commit(plot, plot.foreign().manage_snapshots().create_tag(first, "v1").commit)
    with pytest.raises(CommitFailedException):
        expire(plot.site())
    plot.expire_and_remove()
    plot.check(first)


def test_gc_can_be_forbidden_at_any_time(lake):
    plot = Plot(lake, properties={"gc.enabled": "FALSE"})
    plot.append(files=8)
    plot.compact()
    plot.upload(plot.new_rows(1))
    plot.expire_and_remove()
    assert len(plot.snapshots()) == 2
    set_properties(plot, {"gc.enabled": "true"})
    expire(plot.site())
    set_properties(plot, {"gc.enabled": "false"})
    stored, plot.ahead = plot.stored(), 9 * DAY
    finish(remove_expired(plot.site()))
    finish(remove_orphans(plot.site()))
    assert plot.stored() == stored


def test_files_outside_the_table_or_of_another_table_stay(lake):
    other = Plot(lake, "db.other")
    plot = Plot(lake, location=other.table().location())
    other.append(files=2)
    plot.foreign().add_files([file.path for file in other.live()])
    set_properties(plot, {"write.data.path": f"{plot.table().location()}-elsewhere/data"})
    plot.append(files=6)
    inputs = plot.live()
    plot.compact()
    assert len(plot.live()) == 1
    theirs = other.stored() - plot.reachable()
    theirs.add(other.upload(other.new_rows(1)).path)

    plot.expire_and_remove()
    plot.ahead = 9 * DAY
    finish(remove_orphans(plot.site()))

    assert len(plot.snapshots()) == 1
    assert theirs <= plot.stored()
    assert all(plot.table().io.new_input(file.path).exists() for file in inputs)
    other.check()


def test_a_removal_that_stops_at_any_step_is_finished_later(lake):
    plot = Plot(lake)
    plot.append(files=8)
    plot.delete([1])
    plot.compact()
    plot.append()
    expire(plot.site())
    plot.ahead += 2 * HOUR
    needed, sizes = plot.reachable(), set()
    while expiries(plot.table()):
        before = plot.stored()
        for _ in remove_expired(plot.site()):
            if plot.stored() != before:
                break
        assert needed <= plot.stored()
        sizes.add(len(plot.stored()))
    assert len(sizes) == 4
    assert plot.stored() == needed
    plot.check()


def test_only_our_old_orphans_go_and_no_commit_can_take_them_after(lake):
    plot = Plot(lake, properties={"write.metadata.previous-versions-max": "1"})
    plot.append(files=8)
    plot.compact()
    expire(plot.site(**(grace := {"tailrace.iceberg.retention.grace.ms": "0"})))
    released = plot.upload(plot.new_rows(1), mark=False)
    kept, frozen = plot.stored(), plot.table()
    orphan = plot.upload(plot.new_rows(1))
    plot.ahead = 2 * DAY
    finish(remove_orphans(plot.site(**grace)))
    assert plot.stored() == kept | {orphan.path}

    plot.ahead = 4 * DAY
    finish(remove_orphans(plot.site(**grace)))

    assert plot.stored() == kept | plot.reachable()
    assert released.path in kept
    versions = plot.catalog.warehouse.list(f"{frozen.location()}/metadata")
    assert len([file for file in versions if file.location.endswith(".metadata.json")]) == 3
    for table in (frozen, plot.table()):
        with pytest.raises(CommitFailedException):
            commit_change(plot.catalog, table, "main", Change(Operation.APPEND, [orphan]))
    plot.check(plot.note())


def test_an_orphan_that_is_committed_at_the_last_moment_stays(lake):
    plot = Plot(lake)
    plot.append()
    late = plot.upload(rows := plot.new_rows(2))
    plot.ids.update(row["id"] for row in rows)
    before_commit(plot, lambda: plot.commit([late]))
    plot.ahead = 4 * DAY
    finish(remove_orphans(plot.site()))
    assert len(plot.snapshots()) == 3
    plot.check(plot.note())


def test_removal_in_many_small_batches_spares_the_same_files(lake):
    plot = Plot(lake, properties={"commit.manifest.min-count-to-merge": "2"})
    for _ in range(4):
        plot.append(files=2)
    plot.ids -= set(plot.ids_in(gone := plot.live()[3]))
    plot.commit([], Operation.DELETE, [gone])
    expire(plot.site())
    plot.upload(plot.new_rows(1))
    plot.ahead = 4 * DAY
    assert min(max(work(plot.site(memory=1))) for work in (remove_expired, remove_orphans)) > 0
    assert plot.stored() == plot.reachable()
    assert gone.path not in plot.stored()
    plot.check(plot.note())


def test_files_that_await_a_very_slow_round_are_no_orphans(lake):
    plot = Plot(lake)
    plot.append()
    waiting, plot.ahead = plot.upload(plot.new_rows(1)), 8 * DAY
    weekly = {"iceberg.control.commit.interval-ms": str(7 * DAY * 1000)}
    finish(remove_orphans(plot.site(**weekly)))
    assert waiting.path in plot.stored()


def test_all_upkeep_on_a_rest_catalog(iceberg_rest, minio, bucket):
    with catalogs.Line(iceberg_rest.port) as line:
        site = catalogs.Site("rest", iceberg_rest, line, minio, bucket)
        config = {"name": "sink", "connector.class": "iceberg", "topics": "events", **site.config}
        config["iceberg.tables"] = site.name
        lake = SimpleNamespace(config=config, catalog=site.other_engine(), minio=minio)
        plot = Plot(lake, site.name, location=f"s3://{bucket}/t")
        plot.append(files=8)
        before_commit(plot, lambda: plot.delete([7]))
        head = plot.compact()
        plot.expire_and_remove()
        assert plot.snapshots() == [head]
        plot.ahead = 4 * DAY
        finish(remove_orphans(plot.site()))
        assert plot.stored() == plot.reachable()
        assert len(plot.live()) == len(plot.live(content=1)) == 1
        plot.check(tagged := plot.note())

        def tag(snapshot):
            plot.foreign().manage_snapshots().create_tag(snapshot, f"t{snapshot}").commit()

        late = plot.append()
        plot.append()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(CommitFailedException):
            patch.setattr(metadata_files, "put", lambda *_: tag(tagged))
            expire(plot.site())
        before_commit(plot, lambda: tag(late))
        with pytest.raises(Fatal, match=f"t{late} was made while its snapshot expired"):
            expire(plot.site())
        plot.check(tagged)
