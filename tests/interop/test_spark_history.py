"""What Spark does to a table's history, and which of it stops the sink."""

import re

import pytest

from tailrace.core.errors import Fatal
from tailrace.core.positions import Position
from tailrace.targets.iceberg.commit_settings import ACCEPT_KEY
from tests.support.iceberg_local import forget_everything
from tests.support.iceberg_sink import P0, Lake


async def test_the_sink_tells_sparks_rollbacks_from_its_upkeep(spark, minio, bucket, tmp_path):
    lake = Lake(minio, bucket, tmp_path)
    lake.kafka.positions[P0] = Position(0, "log")
    lake.config |= {
        "iceberg.tables.default-partition-by": "truncate(id, 100)",
        "iceberg.tables.auto-create-props.commit.manifest.min-count-to-merge": "2",
        "iceberg.tables.auto-create-props.write.delete.mode": "merge-on-read",
    }

    async def land(*ids):
        forget_everything()
        lake.send_ids(ids)
        await lake.drain()
        return lake.table().current_snapshot().snapshot_id

    async def accept():
        with pytest.raises(Fatal, match="rolled back or replaced") as caught:
            await lake.drain()
        lake.config[ACCEPT_KEY] = re.search(rf"{ACCEPT_KEY}=(\d+)", str(caught.value))[1]

    def call(procedure, arguments=""):
        spark.sql(f"CALL iceberg.system.{procedure}(table => 'db.t'{arguments})")

    def ids():
        return sorted(row["id"] for row in spark.sql("SELECT id FROM iceberg.db.t"))

    await land(0, 1, 2)
    keys = ("type", "uri", "warehouse")
    spark.attach({key: lake.config[f"iceberg.catalog.{key}"] for key in keys}, "iceberg")
    spark.sql("DELETE FROM iceberg.db.t WHERE id = 1")
    await land(3, 4, 5)
    spark.sql("DELETE FROM iceberg.db.t WHERE id = 4")
    before, picked = await land(6), await land(7)
    assert ids() == [0, 2, 3, 5, 6, 7]

    call("rollback_to_snapshot", f", snapshot_id => {before}")
    spark.sql("INSERT INTO iceberg.db.t VALUES (100)")
    call("cherrypick_snapshot", f", snapshot_id => {picked}")
    await land(8)
    call("rewrite_data_files", ", options => map('rewrite-all', 'true')")
    call("expire_snapshots", ", older_than => TIMESTAMP '2100-01-01 00:00:00'")
    before, _ = await land(9), await land(10)

    call("set_current_snapshot", f", snapshot_id => {before}")
    await accept()
    lake.kafka.positions[P0] = Position(0, "log")
    await land(11)
    assert ids() == [0, 2, 3, 5, 6, 7, 8, 9, 10, 11, 100]

    spark.sql("REPLACE TABLE iceberg.db.t USING iceberg AS SELECT 200L AS id")
    await accept()
    await land(12)
    assert ids() == [12, 200]
