"""A step as one transaction, or under a claim where the server has no transactions."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa
from bson.raw_bson import RawBSONDocument
from pymongo import WriteConcern
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.errors import OperationFailure

from tailrace.core.changes import Changes, Table
from tailrace.core.compute import compute
from tailrace.core.errors import Rejected
from tailrace.core.positions import TopicPartition
from tailrace.targets.documents.batches import requests
from tailrace.targets.documents.claims import Claim, Held, require_marks
from tailrace.targets.mongodb.errors import DUPLICATE_KEY, failure, row_fault, translated
from tailrace.targets.mongodb.ledger import MongoLedger
from tailrace.targets.mongodb.statements import LISTS, PIECES, Command, commands, removal
from tailrace.targets.transfer.database import Move

REQUEST_BYTES, REQUEST_ROWS = 4 << 20, 10_000
MAJORITY = WriteConcern("majority", wtimeout=30_000)
_WRITE_CONFLICT = 112
_CONFLICT_PAUSES = (0.05, 0.1, 0.2, 0.5, 1, 2)


@dataclass
class Writer:
    ledger: MongoLedger
    #: Called once for each write. It warns of rounded times.
    collection_for: Callable[[Changes], AsyncCollection]

    async def send(
        self, collection: AsyncCollection, command: Command, statements: pa.Array
    ) -> dict[str, Any]:
        session = self.ledger.session
        request = {
            command.verb: PIECES if command.rows is None else collection.name,
            LISTS[command.verb]: await compute(_raw, statements),
            "ordered": session.in_transaction,
        }
        if not session.in_transaction:
            request["writeConcern"] = {**MAJORITY.document, "j": True}
        reply = await collection.database.command(request, session=session)
        if "writeConcernError" in reply:
            raise failure(reply["writeConcernError"], f"confirm a write to {collection.full_name}")
        return reply


@dataclass
class Transaction(Writer):
    """An error ends a transaction, so the writes that had passed are made again in a new one."""

    moves: Mapping[TopicPartition, Move]
    #: The sessions that wrote these partitions before, and may be frozen in a transaction.
    former: list[Any]
    #: Tables that append, and were found to hold some of the rows already.
    overlapping: set[Table] = field(default_factory=set)
    _passed: list[tuple[AsyncCollection, list[Command]]] = field(default_factory=list)

    async def write(self, changes: Changes) -> None:
        collection = self.collection_for(changes)
        inserting = changes.table.appends and changes.table not in self.overlapping
        made = await compute(commands, changes, None, inserting=inserting)
        with translated(f"write to {collection.full_name}"):
            faults = await self._attempt(collection, made, inserting or _order_matters(changes))
        if not faults:
            self._passed.append((collection, made))
        elif inserting and _has_clash(faults):
            self.overlapping.add(changes.table)
            await self.write(changes)
        else:
            raise _rejection(faults, collection, changes)

    async def begin(self) -> None:
        require_marks(await self.ledger.read(self.moves), self.moves)

    async def finish(self) -> None:
        await self._attempt(self.ledger.collection, [], True)
        await self.ledger.session.commit_transaction()

    async def abort(self) -> None:
        if self.ledger.session.in_transaction:
            await self.ledger.session.abort_transaction()

    async def _attempt(
        self, collection: AsyncCollection, made: list[Command], until_clash: bool
    ) -> dict[int, Any]:
        """The error of each row that was refused."""
        for pause in _CONFLICT_PAUSES:
            try:
                return await self._run(collection, made, until_clash)
            except OperationFailure as error:
                if error.code != _WRITE_CONFLICT:
                    raise
            await self.abort()
            if self.former:
                await collection.database.client.admin.command("killSessions", self.former)
                self.former.clear()
            await asyncio.sleep(pause)
        return await self._run(collection, made, until_clash)

    async def _run(
        self, collection: AsyncCollection, made: list[Command], until_clash: bool
    ) -> dict[int, Any]:
        if not self.ledger.session.in_transaction:
            await self._start()
            held = await self.ledger.read(self.moves)
            require_marks(held, self.moves)
            await self.ledger.swap(held, {p: Held(m.new, 0) for p, m in self.moves.items()})
            for earlier, passed in self._passed:
                async for _, error in self._faults(earlier, passed):
                    raise failure({**error, "code": _WRITE_CONFLICT}, "repeat a write")
        faults = {}
        async for row, error in self._faults(collection, made):
            faults[row] = error
            if until_clash and error["code"] == DUPLICATE_KEY:
                break
        if faults:
            await self.abort()
        return faults

    async def _faults(
        self, collection: AsyncCollection, made: list[Command]
    ) -> AsyncIterator[tuple[int, Any]]:
        """After a fault it goes on in a new transaction, only to find the other faults."""
        for command in made:
            start, most = 0, REQUEST_ROWS
            while start < len(command.statements):
                rest = command.statements[start : start + most]
                some = rest[next(requests(rest, REQUEST_BYTES, most))]
                errors = (await self.send(collection, command, some)).get("writeErrors")
                if not errors:
                    start, most = start + len(some), min(2 * most, REQUEST_ROWS)
                    continue
                row_fault(errors[0], collection.full_name)
                if command.rows is None:
                    raise failure(errors[0], f"write to {PIECES}")
                start, most = start + errors[0]["index"] + 1, errors[0]["index"] + 8
                yield int(command.rows[start - 1]), errors[0]
                await self.abort()
                await self._start()

    async def _start(self) -> None:
        await self.ledger.session.start_transaction(write_concern=MAJORITY)


@dataclass
class Claimed(Writer):
    claim: Claim

    async def write(self, changes: Changes) -> None:
        collection, appends = self.collection_for(changes), changes.table.appends
        version = None if appends else self.claim.next_version()
        made = await compute(commands, changes, version, inserting=appends)
        with translated(f"write to {collection.full_name}"):
            faults = await self._run(collection, changes, made, version)
            # The document is there already, or an old owner created it during this very upsert.
            if any(map(_is_clash_of_ids, faults.values())):
                made = await compute(commands, changes, version, inserting=False)
                faults = await self._run(collection, changes, made, version)
        # By now a clash of ids says that the document has a later version.
        if faults := {row: error for row, error in faults.items() if not _is_clash_of_ids(error)}:
            raise _rejection(faults, collection, changes)

    async def _run(
        self,
        collection: AsyncCollection,
        changes: Changes,
        made: list[Command],
        version: int | None,
    ) -> dict[int, Any]:
        """The error of each row that was refused."""

        async def undo(created: list[int]) -> None:
            await self._request(collection, await compute(removal, changes, created, version), [])

        faults: dict[int, Any] = {}
        for verb, statements, rows in made:
            for run in requests(statements, REQUEST_BYTES, REQUEST_ROWS):
                part = Command(verb, statements[run], None if rows is None else rows[run])
                send = partial(self._request, collection, part)
                faults |= await (send([]) if version is None else self.claim.guarded(send, undo))
        return faults

    async def _request(
        self, collection: AsyncCollection, command: Command, created: list[int]
    ) -> dict[int, Any]:
        reply = await self.send(collection, command, command.statements)
        errors = reply.get("writeErrors", ())
        if command.rows is None:
            if errors:
                raise failure(errors[0], f"write to {PIECES}")
            return {}
        rows = command.rows.tolist()
        created += [rows[each["index"]] for each in reply.get("upserted", ())]
        return {rows[error["index"]]: error for error in errors}


def _is_clash_of_ids(error: Mapping[str, Any]) -> bool:
    return error.get("keyPattern") == {"_id": 1}


def _has_clash(faults: dict[int, Any]) -> bool:
    return any(error["code"] == DUPLICATE_KEY for error in faults.values())


def _order_matters(changes: Changes) -> bool:
    """One of them may free a unique value that another takes."""
    return len(changes) > 1 and not changes.table.appends


def _rejection(faults: dict[int, Any], to: AsyncCollection, changes: Changes) -> Rejected:
    rows = sorted(faults)
    reasons = [row_fault(faults[row], to.full_name) for row in rows]
    if _has_clash(faults) and _order_matters(changes):
        return Rejected([], reasons[0])
    return Rejected(rows, reasons)


def _raw(statements: pa.Array) -> list[RawBSONDocument]:
    return list(map(RawBSONDocument, statements.to_numpy(zero_copy_only=False)))
