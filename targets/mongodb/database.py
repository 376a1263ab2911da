"""One task's connection to MongoDB."""

import asyncio
import ssl
import tempfile
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from pymongo import AsyncMongoClient
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.errors import OperationFailure, PyMongoError

from tailrace.config.stores import trusted_certificates
from tailrace.core.changes import Changes, Table
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.targets.documents.batches import warn_of_rounding
from tailrace.targets.documents.claims import Claim, marks_in
from tailrace.targets.mongodb.errors import NAMESPACE_EXISTS, translated
from tailrace.targets.mongodb.ledger import MongoLedger
from tailrace.targets.mongodb.settings import MongoSettings
from tailrace.targets.mongodb.statements import fields, place_of
from tailrace.targets.mongodb.steps import MAJORITY, Claimed, Transaction
from tailrace.targets.transfer.database import MARKS_TABLE, Mark, Move, Step
from tailrace.targets.transfer.rounding import Rounding

#: Holds the marks if each table's namespace names its database.
OWN_DATABASE = "tailrace"
_CLOSING_SECONDS = 2


class MongoDatabase:
    def __init__(self, settings: MongoSettings, client: AsyncMongoClient, transacts: bool) -> None:
        self._settings, self._client, self._transacts = settings, client, transacts
        marks = client[settings.database or OWN_DATABASE][MARKS_TABLE]
        self._ledger = MongoLedger(marks, settings.group, client.start_session())
        self._succeeded: set[TopicPartition] = set()
        self._former: list[Any] = []
        self._rounding = Rounding(settings.name)

    async def marks(self, partitions: Collection[TopicPartition]) -> Mapping[TopicPartition, Mark]:
        with translated(f"read {self._ledger.collection.full_name}"):
            self._succeeded.difference_update(partitions)
            return marks_in(await self._ledger.read(partitions))

    async def prepare(self, table: Table) -> None:
        fields(table)
        collection = self._collection(table)
        with translated(f"create {collection.full_name}"):
            await self._ledger.reserve(collection.full_name, str(table))
            try:
                await collection.database.command("create", collection.name)
            except OperationFailure as error:
                if error.code != NAMESPACE_EXISTS:
                    raise

    @asynccontextmanager
    async def step(self, moves: Mapping[TopicPartition, Move]) -> AsyncIterator[Step]:
        with translated(f"write to {self._ledger.collection.full_name}"):
            if not self._transacts:
                claim = await Claim.take(self._ledger, moves)
                yield Claimed(self._ledger, self._collection_for, claim)
                await claim.finish()
                return
            transaction = Transaction(self._ledger, self._collection_for, moves, self._former)
            await transaction.begin()
            for partition in moves.keys() - self._succeeded:
                former = await self._ledger.succeed(partition)
                if former and former != self._ledger.session.session_id:
                    self._former.append(former)
                self._succeeded.add(partition)
            try:
                yield transaction
                await transaction.finish()
            finally:
                await _briefly(transaction.abort())

    def _collection(self, table: Table) -> AsyncCollection:
        return collection_of(self._client, self._settings, table)

    def _collection_for(self, changes: Changes) -> AsyncCollection:
        for name in changes.rows.schema.names:
            warn_of_rounding(self._rounding, changes, name)
        return self._collection(changes.table)


def collection_of(
    client: AsyncMongoClient, settings: MongoSettings, table: Table
) -> AsyncCollection:
    if not (database := settings.database or table.namespace):
        raise Fatal(f"the table {table} has no namespace to name a database: set target.database")
    database, name = place_of(table, database)
    return client[database][name]


@asynccontextmanager
async def connect(settings: MongoSettings) -> AsyncIterator[MongoDatabase]:
    async with opened(settings) as client:
        with translated("connect"):
            hello = await client.admin.command("hello")
        yield MongoDatabase(settings, client, "setName" in hello or hello.get("msg") == "isdbgrid")


@asynccontextmanager
async def opened(settings: MongoSettings) -> AsyncIterator[AsyncMongoClient]:
    with translated("connect"):
        client = await asyncio.to_thread(_client, settings)
    try:
        yield client
    finally:
        await _briefly(client.close())


async def _briefly(tidying: Any) -> None:
    with suppress(PyMongoError, TimeoutError):
        await asyncio.wait_for(tidying, _CLOSING_SECONDS)


def _client(settings: MongoSettings) -> AsyncMongoClient:
    options: dict[str, Any] = {"replicaSet": settings.replica_set} if settings.replica_set else {}
    if settings.user:
        source = settings.auth_source or settings.database or "admin"
        options |= {"username": settings.user, "password": settings.password, "authSource": source}
    # The driver takes authorities only from a file, which it reads at once.
    with tempfile.NamedTemporaryFile("w") as authorities:
        if settings.tls_ca:
            trusted = trusted_certificates(settings.tls_ca.encode(), None)
            authorities.writelines(map(ssl.DER_cert_to_PEM_cert, trusted))
            authorities.flush()
            options["tlsCAFile"] = authorities.name
        return AsyncMongoClient(
            list(settings.hosts),
            tls=settings.tls,
            appname="tailrace",
            w="majority",
            wTimeoutMS=MAJORITY.document["wtimeout"],
            journal=True,
            serverSelectionTimeoutMS=5_000,
            connectTimeoutMS=5_000,
            socketTimeoutMS=60_000,
            **options,
        )
