"""A stand-in for YDB: the calls of its auth, table and query services that a transfer makes."""

import asyncio
import base64
import json
import time
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from ydb import StatusCode
from ydb._apis import ydb_query as query
from ydb._apis import ydb_table as table
from ydb.credentials import ydb_auth_pb2 as auth

from tailrace.testing.sandbox.row_store import Conflict, Transaction
from tailrace.testing.sandbox.server import HOST
from tailrace.testing.sandbox.stand_in import USER, FakeYdb, Launch
from tailrace.testing.sandbox.ydb_tables import Refusal, Tables

_MAX_MESSAGE_BYTES = 64_000_000


class Services:
    def __init__(self, secret: str) -> None:
        self._secret, self._tokens = secret, {secret}
        self._tables = Tables()
        #: Each query session's transactions.
        self._sessions: dict[str, dict[str, Transaction]] = {}

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        unary: dict[tuple[str, Any], dict[str, Any]] = {
            ("Auth", auth): {"Login": self._login},
            ("Table", table): {
                "CreateSession": lambda _: table.CreateSessionResult(session_id=uuid.uuid4().hex),
                "DeleteSession": lambda _: None,
                "DescribeTable": self._describe,
                "BulkUpsert": self._bulk_upsert,
            },
            ("Query", query): {
                "CreateSession": self._create_session,
                "DeleteSession": self._delete_session,
                "CommitTransaction": self._commit,
                "RollbackTransaction": self._roll_back,
            },
        }
        methods = {
            service: {name: self._unary(messages, name, call) for name, call in calls.items()}
            for (service, messages), calls in unary.items()
        }
        for name, stream in (("AttachSession", self._attach), ("ExecuteQuery", self._execute)):
            methods["Query"][name] = grpc.unary_stream_rpc_method_handler(
                stream, getattr(query, f"{name}Request").FromString, _encoded
            )
        return [
            grpc.method_handlers_generic_handler(f"Ydb.{name}.V1.{name}Service", handlers)
            for name, handlers in methods.items()
        ]

    def _unary(self, messages: Any, name: str, call: Callable[[Any], Any]) -> Any:
        async def handle(request: Any, context: Any) -> Any:
            if name != "Login":
                await self._admit(context)
            response = getattr(messages, f"{name}Response")()
            # The older services wrap each answer in an operation.
            outcome = getattr(response, "operation", response)
            result = _attempt(outcome, lambda: call(request))
            if outcome is not response:
                outcome.ready = True
            if result is not None:
                (response.MergeFrom if outcome is response else outcome.result.Pack)(result)
            return response

        parse = getattr(messages, f"{name}Request").FromString
        return grpc.unary_unary_rpc_method_handler(handle, parse, _encoded)

    async def _admit(self, context: Any) -> None:
        headers = dict(context.invocation_metadata())
        is_known = headers.get("x-ydb-auth-ticket") in self._tokens
        if not is_known or headers.get("x-ydb-database") != FakeYdb.database:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "Unauthenticated")

    def _login(self, request: Any) -> Any:
        if (request.user, request.password) != (USER, self._secret):
            raise Refusal(StatusCode.UNAUTHORIZED, "Invalid password")
        claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + 43_200}).encode())
        self._tokens.add(token := f"e30.{claims.decode()}.{uuid.uuid4().hex}")
        return auth.LoginResult(token=token)

    def _describe(self, request: Any) -> Any:
        found = self._tables.definition(request.path)
        result = table.DescribeTableResult(primary_key=found.key)
        for name in found.columns:
            result.columns.add(name=name, type=found.type_of(name))
        for name in found.indexes:
            result.indexes.add(name=name)
        return result

    def _bulk_upsert(self, request: Any) -> None:
        if self._tables.definition(request.table).indexes:
            raise Refusal(StatusCode.SCHEME_ERROR, "Only async-indexed tables are supported")
        transaction = self._tables.store.begin()
        self._tables.upsert(request.table, request.rows, transaction)
        self._tables.store.commit(transaction)

    def _create_session(self, _request: Any) -> Any:
        self._sessions[session := uuid.uuid4().hex] = {}
        return query.CreateSessionResponse(session_id=session, node_id=1)

    def _delete_session(self, request: Any) -> None:
        self._sessions.pop(request.session_id, None)

    def _transactions(self, request: Any) -> dict[str, Transaction]:
        if request.session_id not in self._sessions:
            raise Refusal(StatusCode.BAD_SESSION, "Session not found")
        return self._sessions[request.session_id]

    def _ended(self, request: Any, identity: str) -> Transaction:
        if not (transaction := self._transactions(request).pop(identity, None)):
            raise Refusal(StatusCode.NOT_FOUND, "Transaction not found")
        return transaction

    def _commit(self, request: Any) -> None:
        self._finish(self._ended(request, request.tx_id))

    def _roll_back(self, request: Any) -> None:
        self._ended(request, request.tx_id)

    def _finish(self, transaction: Transaction) -> None:
        try:
            if transaction.writes:
                self._tables.store.commit(transaction)
        except Conflict:
            raise Refusal(StatusCode.ABORTED, "Transaction locks invalidated") from None

    async def _attach(self, request: Any, context: Any) -> AsyncIterator[Any]:
        await self._admit(context)
        _attempt(state := query.SessionState(), lambda: self._transactions(request))
        try:
            yield state
            await asyncio.Event().wait()
        finally:
            self._delete_session(request)

    async def _execute(self, request: Any, context: Any) -> AsyncIterator[Any]:
        await self._admit(context)
        part = query.ExecuteQueryResponsePart()
        _attempt(part, lambda: self._run(request, part))
        yield part

    def _run(self, request: Any, part: Any) -> None:
        text, control = request.query_content.text, request.tx_control
        transactions = self._transactions(request)
        if text.startswith(("CREATE", "ALTER")):
            if request.HasField("tx_control"):
                raise Refusal(StatusCode.PRECONDITION_FAILED, "No scheme change in a transaction")
            self._tables.alter(text)
            return
        # A statement that fails takes its transaction with it.
        identity = control.tx_id or uuid.uuid4().hex
        transaction = (
            self._ended(request, identity) if control.tx_id else self._tables.store.begin()
        )
        result = self._tables.execute(text, request.parameters["$rows"], transaction)
        if result is not None:
            part.result_set.CopyFrom(result)
        if control.commit_tx or not request.HasField("tx_control"):
            self._finish(transaction)
        else:
            transactions[identity], part.tx_meta.id = transaction, identity


def _attempt(outcome: Any, call: Callable[[], Any]) -> Any:
    outcome.status = StatusCode.SUCCESS
    try:
        return call()
    except Refusal as refusal:
        outcome.status = refusal.status
        outcome.issues.add(message=str(refusal))
        return None


def _encoded(message: Any) -> bytes:
    return message.SerializeToString()


async def _serve(launch: Launch) -> None:
    limit = [("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES)]
    server = grpc.aio.server(handlers=Services(launch.secret).handlers(), options=limit)
    address = f"{HOST}:{launch.port}"
    if pem := launch.pem and launch.pem.read_bytes():
        server.add_secure_port(address, grpc.ssl_server_credentials([(pem, pem)]))
    else:
        server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(_serve(Launch.read()))
