"""A gateway in front of the real REST catalog, for what that lacks: logins, a prefix, TLS,
vended credentials and pages."""

import gzip
import http.client
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

import orjson


class Request(NamedTuple):
    method: str
    target: str
    headers: Any
    body: bytes


def error(status, message):
    return status, {"error": {"message": message, "type": "Exception", "code": status}}


class Gateway(ThreadingHTTPServer):
    """`intercept(request)` may answer with a status and a body. `amend(request, answer)` may
    change the catalog's own answer."""

    block_on_close = False

    def __init__(self, port, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.uri = f"http{'s' if tls else ''}://127.0.0.1:{self.server_address[1]}"
        self.catalog_port, self.prefix, self.requests = port, "", []
        self.intercept = lambda request: None
        self.amend = lambda request, answer: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def forward(self, request):
        target = request.target.replace(f"/v1/{self.prefix}", "/v1/", 1)
        with closing(http.client.HTTPConnection("127.0.0.1", self.catalog_port)) as catalog:
            catalog.request(request.method, target, request.body or None)
            response = catalog.getresponse()
            answer = orjson.loads(response.read() or b"{}")
        self.amend(request, answer)
        return response.status, answer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        status, answer = self.server.intercept(request) or self.server.forward(request)
        content = answer if isinstance(answer, bytes) else orjson.dumps(answer)
        self.send_response(status)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            content = gzip.compress(content)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Location", f"{self.server.uri}/elsewhere")
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass
