"""The metastore's exclusive lock on a table, which Java's Iceberg writers also take.

Hive 4 refuses a late change by itself, as it compares the metadata location. Hive 3.1 does not,
so there the lock belongs to a metastore transaction, and a change is sent right behind a request
for that transaction's write id. If the transaction has ended, which is the only way to lose the
lock, that request makes the metastore hang up, and it never reads the change.
"""

import logging
import random
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from uuid import uuid4

from hive_metastore import ttypes as hive

from tailrace.core.errors import Transient
from tailrace.targets.iceberg.catalogs.hive_client import (
    Call,
    Client,
    Disconnected,
    LockLost,
    Refusal,
    label,
    user,
)
from tailrace.targets.iceberg.catalogs.hive_settings import HiveSettings, parse_seconds

log = logging.getLogger(__name__)

OURS, JAVAS = "Tailrace-", "Iceberg-"
#: Time for a change that the metastore had just begun when its lock was broken.
GRACE_SECONDS = 2.0
DEFAULT_EXPIRY_MS = 300_000


class TableLock:
    """Call `release` even if `acquire` fails."""

    def __init__(self, client: Client, settings: HiveSettings, database: str, table: str) -> None:
        self._client = client
        self._settings = settings
        self._database = database
        self._table = table
        self._agent = f"{OURS}{uuid4()}"
        self._host = label(socket.gethostname())
        self._id: int | None = None
        self._transaction: int | None = None
        self._asked_for_transaction = self._asked_for_lock = False
        self._renewed = 0.0
        #: The metastore may still be at work on a change. Then the lock is left to go stale.
        self.in_doubt = False

    @property
    def fenced(self) -> bool:
        return self._transaction is not None

    def acquire(self) -> None:
        """Asks anew rather than queue: `check_lock` can deadlock a Hive 4.0 that runs on Derby."""
        deadline = time.monotonic() + self._settings.hive_lock_timeout_ms / 1000
        pause = self._settings.hive_lock_min_wait_ms / 1000
        while not self._try():
            holders = list(self._clear_the_way())
            self.release()
            if time.monotonic() > deadline:
                holder = (
                    holders[0] if holders else "a writer that has left, or a lock on its database"
                )
                raise Transient(f"table {self._database}.{self._table} is locked by {holder}")
            time.sleep(random.uniform(pause / 2, pause))
            pause = min(pause * 1.5, self._settings.hive_lock_max_wait_ms / 1000)

    def _try(self) -> bool:
        with self._client.connection() as connection:
            if not connection.compares:
                self._asked_for_transaction = True
                self._transaction = connection.call("open_txns", self._opening()).txn_ids[0]
            self._asked_for_lock = True
            self._renewed = time.monotonic()
            reply = connection.call("lock", self._request())
        self._id = reply.lockid
        return reply.state == hive.LockState.ACQUIRED

    def heartbeat(self) -> Call:
        return "heartbeat", hive.HeartbeatRequest(self._id, self._transaction)

    def guards(self) -> list[Call]:
        """What to send in front of a change, in the same write."""
        if time.monotonic() - self._renewed > self._settings.hive_lock_stale_ms / 2000:
            self._client.ask(*self.heartbeat())
        return [self.heartbeat(), *([self._fence(self._transaction)] if self._transaction else [])]

    def release(self) -> None:
        """If a reply was lost, what it would have named is found by our agent's name."""
        if self.in_doubt:
            return
        if self._transaction:
            self._end(self._transaction)
        elif self._asked_for_transaction:
            for transaction in self._client.ask("get_open_txns_info").open_txns:
                if transaction.hostname == self._opening().hostname:
                    self._end(transaction.id)
        elif self._id:
            self._unlock(self._id)
        elif self._asked_for_lock:
            for lock in self._locks():
                if lock.agentInfo == self._agent:
                    self._unlock(lock.lockid)
        self._id = self._transaction = None
        self._asked_for_transaction = self._asked_for_lock = False

    def _opening(self) -> hive.OpenTxnRequest:
        return hive.OpenTxnRequest(1, user(), f"{self._host}/{self._agent}", self._agent)

    def _request(self) -> hive.LockRequest:
        table = hive.LockComponent(
            hive.LockType.EXCLUSIVE,
            hive.LockLevel.TABLE,
            self._database,
            self._table,
            isTransactional=False,
        )
        return hive.LockRequest([table], self._transaction, user(), self._host, self._agent)

    def _fence(self, transaction: int) -> Call:
        request = hive.AllocateTableWriteIdsRequest(self._database, self._table, [transaction])
        return "allocate_table_write_ids", request

    def _end(self, transaction: int) -> None:
        with suppress(LockLost):
            self._client.ask("commit_txn", hive.CommitTxnRequest(transaction))

    def _unlock(self, lock: int) -> None:
        with suppress(LockLost):
            self._client.ask("unlock", hive.UnlockRequest(lock))

    def _locks(self) -> list[hive.ShowLocksResponseElement]:
        request = hive.ShowLocksRequest(self._database, self._table)
        return sorted(self._client.ask("show_locks", request).locks, key=lambda lock: lock.lockid)

    def _clear_the_way(self) -> Iterator[str]:
        """Break the stale locks that are ahead of ours, and describe the others.

        A waiter that died blocks the queue just as a holder does. All times are the metastore's:
        that of our own request stands for now.
        """
        locks = self._locks()
        beats = {}
        if any(lock.txnid for lock in locks):
            transactions = self._client.ask("get_open_txns_info").open_txns
            beats = {each.id: each.lastHeartbeatTime for each in transactions}
        heard = {
            lock.lockid: beats.get(lock.txnid) if lock.txnid else lock.lastheartbeat
            for lock in locks
        }
        now = heard.get(self._id)
        for lock in locks:
            if not now or lock.lockid >= self._id or not heard[lock.lockid]:
                continue
            silence = max(0, now - heard[lock.lockid])
            holder = (
                f"{lock.user} on {lock.hostname} ({lock.agentInfo}, lock {lock.lockid}, "
                f"last heard from {silence // 1000} s ago)"
            )
            if not self._is_stale(lock, silence):
                yield holder
                continue
            log.warning("Breaking the lock on %s.%s of %s", self._database, self._table, holder)
            if lock.txnid:
                with suppress(LockLost):
                    self._client.ask("abort_txn", hive.AbortTxnRequest(lock.txnid))
            else:
                self._unlock(lock.lockid)
            time.sleep(GRACE_SECONDS)

    def _is_stale(self, lock: hive.ShowLocksResponseElement, silence: int) -> bool:
        """Ours go early if a late change would be refused. Java's go when the metastore's
        housekeeper would take them, if it ran. Other programs' locks are left alone."""
        agent = lock.agentInfo or ""
        if not agent.startswith((OURS, JAVAS)) or silence < self._settings.hive_lock_stale_ms:
            return False
        if agent.startswith(OURS) and (not lock.txnid or self._hangs_up()):
            return True
        return silence >= self._expiry_ms()

    def _hangs_up(self) -> bool:
        """Whether the fence works. A build with a newer Thrift replies with an error instead."""
        (transaction,) = self._client.call("open_txns", self._opening()).txn_ids
        self._end(transaction)
        with self._client.connection() as connection:
            _, version = connection.pipeline(self._fence(transaction), ("getVersion",))
        return isinstance(version, Disconnected)

    def _expiry_ms(self) -> int:
        with suppress(Refusal, ValueError):
            text = self._client.ask("get_config_value", "hive.txn.timeout", "")
            return int(parse_seconds(text) * 1000)
        return DEFAULT_EXPIRY_MS
