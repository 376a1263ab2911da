"""A stand-in for an HTTP proxy of YTsaurus: the commands of API v4 that a transfer gives."""

import json
from typing import Any

from aiohttp import web
from yt import yson

from tailrace.testing.sandbox.stand_in import Launch
from tailrace.testing.sandbox.ytsaurus_tables import Commands, Refusal

_BAD_TOKEN = 111
#: The input, the output, whether it changes anything, and whether it is heavy.
_READ, _CHANGE = ("null", "structured", False, False), ("null", "structured", True, False)
_COMMANDS = {
    **dict.fromkeys(("exists", "get"), _READ),
    **dict.fromkeys(("create", "mount_table", "unmount_table", "alter_table"), _CHANGE),
    **dict.fromkeys(("start_transaction", "commit_transaction", "abort_transaction"), _CHANGE),
    **dict.fromkeys(("insert_rows", "delete_rows"), ("tabular", "structured", True, True)),
    "lookup_rows": ("tabular", "tabular", False, True),
    "select_rows": ("null", "tabular", False, True),
}


class Proxy:
    def __init__(self, token: str) -> None:
        self._token = token
        self._commands = Commands()

    async def describe(self, _request: web.Request) -> web.Response:
        fields = ("input_type", "output_type", "is_volatile", "is_heavy")
        return web.json_response(
            [{"name": name, **dict(zip(fields, it, strict=True))} for name, it in _COMMANDS.items()]
        )

    async def answer(self, request: web.Request) -> web.Response:
        if request.headers.get("Authorization") != f"OAuth {self._token}":
            return _refusal(Refusal(_BAD_TOKEN, "Authentication failed"), 401)
        name, body = request.match_info["command"], await request.read()
        takes, gives, *_ = _COMMANDS[name]
        text = request.headers.get("X-YT-Parameters", "").encode() or body
        is_yson = "yson" in request.headers["X-YT-Header-Format"]
        given = yson.loads(text) if is_yson else yson.json_to_yson(json.loads(text))
        arguments: list[Any] = [given]
        if takes == "tabular":
            arguments.append(list(yson.loads(body, yson_type="list_fragment", encoding=None)))
        try:
            result = getattr(self._commands, name)(*arguments)
        except Refusal as refusal:
            return _refusal(refusal, 400)
        if gives == "tabular":
            return web.Response(body=b"".join(map(_row, result)))
        return web.Response(body=yson.dumps(result))


def _row(values: dict[str, bytes]) -> bytes:
    return b"{%s};" % b"".join(b"%s=%s;" % (yson.dumps(name), it) for name, it in values.items())


def _refusal(refusal: Refusal, status: int) -> web.Response:
    error = json.dumps({"code": refusal.code, "message": str(refusal), "attributes": {}})
    headers = {"X-YT-Error": error, "X-YT-Response-Code": str(refusal.code)}
    return web.json_response(text=error, status=status, headers=headers)


if __name__ == "__main__":
    launch = Launch.read()
    proxy, app = Proxy(launch.secret), web.Application(client_max_size=1 << 30)
    app.router.add_get("/api/v4", proxy.describe)
    app.router.add_route("*", "/api/v4/{command}", proxy.answer)
    launch.serve(app)
