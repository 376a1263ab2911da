"""Hive 4.0.1 on Derby, where its compare-and-swap is an SQL error."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from pyiceberg.exceptions import CommitFailedException

from tailrace.testing.sandbox import HiveMetastore
from tests.support.hive import ALTER, LOCK_TIMEOUT, Relay, Site


@pytest.fixture(scope="module")
def server(minio):
    with HiveMetastore(minio) as server:
        yield server


@pytest.fixture
def site(server, minio, bucket):
    with Relay(server.port) as relay:
        yield Site(server, minio, bucket, relay)


def test_racing_writers_fall_back_on_locks(site, caplog):
    def write(mark):
        catalog = site.open({LOCK_TIMEOUT: "60000"})
        while True:
            with suppress(CommitFailedException):
                return site.commit(catalog, mark)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(write, "abc"))
    assert site.marks() == set("abc")
    assert "cannot compare and swap" in caplog.text
    assert not site.locks()


def test_a_commit_that_a_late_one_erased_is_put_back(site):
    catalog = site.relayed()
    site.commit(catalog, "first")
    site.relay.once("hold", ALTER)
    with ThreadPoolExecutor(1) as thread:
        late = thread.submit(site.commit, catalog, "late")
        assert site.relay.reached.wait(60)
        site.expire(*site.locks())
        site.commit(site.catalog, "heir")
        site.relay.resume.set()
        assert isinstance(late.exception(60), CommitFailedException)
    assert site.marks() == {"first", "heir"}
