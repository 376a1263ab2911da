"""Telling a rollback from expiry, compaction and cherry-picks."""

import re

import orjson
import pytest
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.update import (
    RemoveSnapshotRefUpdate,
    RemoveSnapshotsUpdate,
    SetSnapshotRefUpdate,
)

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg.commit_settings import ACCEPT_KEY
from tailrace.targets.iceberg.receipts import MAX_TABLES, Receipts
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.snapshots import Change
from tailrace.targets.iceberg.stamps import offsets_key, stamped, stored_stamp
from tests.support.iceberg_local import LocalCatalog, forget_everything

CONFIG = {
    "name": "sink",
    "connector.class": "iceberg",
    "topics": "events",
    "iceberg.tables": "db.t",
    "iceberg.catalog.type": "jdbc",
    "iceberg.catalog.uri": "jdbc:sqlite:unused.db",
    "iceberg.catalog.warehouse": "s3://unused",
}


class History:
    """Plays steps such as "ours:a theirs:b back:a", which name their snapshots."""

    def __init__(self, folder, version, branch="main"):
        self.catalog = LocalCatalog(folder)
        self.catalog.make(**{"format-version": version})
        self.branch, self.ids, self.offset = branch, {}, 0

    def play(self, steps):
        for step in steps.split():
            verb, _, name = step.partition(":")
            getattr(self, verb)(name)

    def offsets(self, **config):
        settings = IcebergSettings.parse(CONFIG | config)[0]
        return stored_stamp(self.catalog, settings, self.catalog.table, self.branch).offsets

    def theirs(self, name, branch=None, **change):
        branch = branch or self.branch
        table = self.catalog.change(self.catalog.file([{"id": 1}]), branch=branch, **change)
        self.ids[name] = table.snapshot_by_name(branch).snapshot_id

    def ours(self, name):
        self.offset += 10
        table, offsets = self.catalog.table, {"log/0": self.offset}
        change = stamped(Change(Operation.APPEND), table, "connect-sink", self.branch, offsets)
        self.theirs(name, stamp=change.stamp, snapshot_id=change.snapshot_id)

    def older(self, name):
        """As version 0.2.0 commits."""
        self.offset += 10
        text = orjson.dumps({"version": 1, "offsets": {"log/0": self.offset}}).decode()
        self.theirs(name, stamp={offsets_key("connect-sink", self.branch): text})

    def compact(self, name):
        removed = list(self.catalog.live(self.branch).values())
        self.theirs(name, operation=Operation.REPLACE, removed=removed)

    def pick(self, name, branch=None):
        self.theirs(f"{name}'", branch, summary={"source-snapshot-id": str(self.ids[name])})

    def publish(self, name):
        self.pick(name, "main")

    def back(self, name, ref=None, kind="branch"):
        ref = ref or self.branch
        self._update(SetSnapshotRefUpdate(ref_name=ref, type=kind, snapshot_id=self.ids[name]))

    def forward(self, name):
        self.back(name, "main")

    def tag(self, name):
        self.back(name, name, "tag")

    def unref(self, _):
        self._update(RemoveSnapshotRefUpdate(ref_name=self.branch))

    def expire(self, names):
        self._update(RemoveSnapshotsUpdate(snapshot_ids=[self.ids[name] for name in names]))

    def orphan(self, name):
        """pyiceberg's expiry also erases the parent's id from its child."""
        with open(self.catalog.pointers["db.t"], "r+b") as file:  # noqa: PTH123
            members = orjson.loads(file.read())
            for snapshot in members["snapshots"]:
                if snapshot["snapshot-id"] == self.ids[name]:
                    del snapshot["parent-snapshot-id"]
            file.seek(0)
            file.truncate(file.write(orjson.dumps(members)))
        forget_everything()

    def _update(self, update):
        self.catalog.commit(self.catalog.table, (), [update])


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize(
    "steps",
    [
        "ours:a ours:b compact:c theirs:d",
        "ours:a ours:b compact:c expire:ab",
        "ours:a ours:b compact:c expire:ab orphan:c",
        "older:a older:b compact:c expire:ab",
        "ours:a ours:b tag:b theirs:c theirs:d expire:ac",
        "ours:a ours:b tag:b theirs:c compact:d expire:ac orphan:d",
        "ours:a tag:a ours:b theirs:c expire:b",
        "ours:a ours:b theirs:c back:b",
        "ours:a ours:b back:a back:b",
        "theirs:x ours:a ours:b back:x theirs:c pick:b pick:a",
        "ours:a theirs:x ours:b back:a pick:b",
        "ours:a ours:b back:a pick:b expire:ab",
        "ours:a ours:b theirs:c back:b compact:d expire:abc",
    ],
)
def test_what_keeps_our_rows_raises_no_alarm(tmp_path, version, steps):
    history = History(tmp_path, version)
    history.play(steps)
    assert history.offsets() == {"log/0": 20}


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        ("ours:a ours:b back:a", 10),
        ("older:a older:b back:a", 10),
        ("ours:a ours:b back:a theirs:c compact:d expire:b", 10),
        ("theirs:x ours:a ours:b back:x", 0),
        ("theirs:x older:a older:b back:x", 0),
        ("theirs:x ours:a ours:b back:x expire:ab", 0),
        ("ours:a ours:b back:a theirs:c expire:a", 0),
        ("ours:a ours:b unref", 0),
        ("ours:a ours:b unref theirs:c", 0),
        ("theirs:x ours:a ours:b back:x pick:a", 10),
        ("theirs:x ours:a ours:b back:x pick:b", 0),
    ],
)
def test_a_rollback_is_refused_until_it_is_accepted(tmp_path, version, steps, kept):
    history = History(tmp_path, version)
    history.play(steps)
    with pytest.raises(Fatal, match=f"rolled back or replaced.*log/0 from {kept} to 19") as caught:
        history.offsets()
    accept = {ACCEPT_KEY: re.search(rf"{ACCEPT_KEY}=(\d+)", str(caught.value))[1]}
    assert history.offsets(**accept).get("log/0", 0) == kept


def test_a_rollback_shows_after_a_compaction_and_a_full_expiry(tmp_path):
    history = History(tmp_path, "2")
    history.play("ours:a ours:b back:a compact:c expire:ab")
    with pytest.raises(Fatal, match=r"rolled back.*have expired: log/0 from 0 to 19"):
        history.offsets()


@pytest.mark.parametrize("publish", ["forward:b", "theirs:c publish:a publish:b", ""])
def test_an_audit_branch_may_go_once_it_is_published(tmp_path, publish):
    history = History(tmp_path, "2", "audit")
    history.play(f"ours:a ours:b {publish} unref")
    if publish:
        assert history.offsets() == {"log/0": 20}
    else:
        with pytest.raises(Fatal, match="branch audit"):
            history.offsets()


def test_receipts_of_many_tables_fit_beside_an_offset():
    receipts = Receipts({}, "log/0", 1_800_000_000_000)
    for number in (*range(1000), 0):
        receipts.note(f"db.t{number}", "main", 10**14 + 1000 * (receipts.of("db.t0", "main") > 0))
    stored = receipts.to_store(10**15)
    assert len(orjson.dumps(stored)) < 3500 and len(stored["tables"]) == MAX_TABLES
    again = Receipts(stored, "log/0", None)
    assert [again.of(f"db.t{n}", "main") > 0 for n in (0, 1, 999)] == [True, False, True]
    assert Receipts(stored, "other/0", None).of("db.t0", "main") == 0
