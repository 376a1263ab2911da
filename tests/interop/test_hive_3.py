"""The Hive catalog on a real Metastore 3.1, which has no compare-and-swap."""

import psutil
import pytest
from pyiceberg.exceptions import CommitFailedException

from tailrace.core.errors import Fatal, Transient
from tailrace.testing.sandbox import HiveMetastore
from tests.support.hive import ALTER, LOCK_TIMEOUT, STALE, called
from tests.support.hive_exam import HiveExam

#: Like a build that answers the fence with an error, and goes on to the change.
NO_FENCE = {called("allocate_table_write_ids"): called("no_such_method")}


@pytest.fixture(scope="module")
def hive3(minio):
    with HiveMetastore(minio, "3.1.3") as server:
        yield server


class TestHive3(HiveExam):
    @pytest.fixture
    def server(self, hive3):
        return hive3

    def test_the_sandbox_listens_on_loopback_only(self, server):
        sockets = psutil.Process(server.pid).net_connections()
        listening = {each.laddr.ip for each in sockets if each.status == "LISTEN"}
        assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}

    def test_the_lock_is_taken_even_if_it_is_switched_off(self, site):
        off = {"iceberg.hadoop.iceberg.engine.hive.lock-enabled": "false"}
        commit = site.frozen_at(ALTER, "locked", off)
        assert len(site.locks()) == 1
        site.relay.resume.set()
        assert commit.result(60)

    def test_a_lost_reply_leaks_no_transaction(self, site):
        before = site.client.call("get_open_txns_info").open_txns
        site.relay.once("lose-reply", "open_txns")
        with pytest.raises(Transient, match="no answer"):
            site.commit(site.relayed(), "lost")
        assert site.client.call("get_open_txns_info").open_txns == before

    def test_without_the_fence_our_locks_are_not_broken_early(self, site):
        site.relay.edits = NO_FENCE
        slow = site.frozen_at(ALTER, "slow")
        with pytest.raises(Transient, match=r"locked by .*Tailrace-"):
            site.commit(site.relayed({STALE: "1000", LOCK_TIMEOUT: "2500"}), "heir")
        site.relay.resume.set()
        assert slow.result(60)
        assert site.marks() == {"slow"}

    def test_without_the_fence_an_erased_commit_is_put_back(self, site):
        site.relay.edits = NO_FENCE
        late = site.frozen_at(ALTER, "late")
        site.expire(*site.locks())
        site.commit(site.catalog, "heir")
        site.relay.resume.set()
        assert isinstance(late.exception(60), CommitFailedException)
        assert site.marks() == {"heir"}
        assert not site.locks()

    def test_an_erased_commit_that_cannot_be_put_back_is_named(self, site):
        site.relay.edits = NO_FENCE
        late = site.frozen_at(ALTER, "late", {LOCK_TIMEOUT: "0"})
        site.expire(*site.locks())
        erased = site.commit(site.catalog, "heir").metadata_location
        site.lock_as("query-9")
        site.relay.resume.set()
        error = late.exception(60)
        assert isinstance(error, Fatal)
        assert erased in str(error)

    def test_a_restarted_metastore_is_reached_again(self, site):
        site.server.stop()
        with pytest.raises(Transient, match="can be reached"):
            site.catalog.find(site.name)
        site.server.start()
        site.commit(site.catalog, "after")
        assert site.marks() == {"after"}
