"""For the GCS sink's tests: configs, a service account, and a proxy that injects faults."""

import functools
import http.client
import json
import threading
from contextlib import closing
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tailrace.targets.gcs.settings import GcsSettings

NOWHERE = "http://127.0.0.1:1"


def gcs_config(endpoint=NOWHERE, bucket="bucket", keys=None):
    return {
        "name": "archive",
        "connector.class": "gcs",
        "topics": "t",
        "gcs.bucket.name": bucket,
        "gcs.endpoint": endpoint,
        "gcs.retry.backoff.initial.delay.ms": "10",
        "gcs.retry.backoff.max.delay.ms": "50",
        **(keys or {}),
    }


def gcs_settings(endpoint=NOWHERE, bucket="bucket", keys=None):
    return GcsSettings.parse(gcs_config(endpoint, bucket, keys))[0]


@functools.cache
def private_key():
    return rsa.generate_private_key(65537, 2048)


def service_account(endpoint, **changes):
    pem = private_key().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "type": "service_account",
        "client_email": "sink@example.invalid",
        "private_key": pem.decode(),
        "token_uri": f"{endpoint}/token",
    }
    return json.dumps(account | changes)


@dataclass
class Request:
    method: str
    path: str
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def kind(self):
        if self.path == "/token":
            return "token"
        if self.method == "PUT":
            return "chunk" if self.headers["Content-Range"].endswith("/*") else "finish"
        if self.method == "POST":
            return "start" if "uploadType=resumable" in self.path else "put"
        if self.method == "DELETE":
            return "cancel"
        return "list" if "/o?" in self.path else "get"


def refusal(status, message="injected"):
    return lambda *_: (status, {}, json.dumps({"error": {"message": message}}).encode())


def hang_up(request, forward):
    return None


def lose_answer(request, forward):
    forward(request)


class GcsProxy(ThreadingHTTPServer):
    """Stands before fake-gcs-server, and gives out tokens at /token.

    A fault takes the request and a function that forwards one. It returns the status, headers
    and body of an answer, or None to hang up.
    """

    request_queue_size = 128

    def __init__(self, gcs):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        #: By the kind of request: faults that are used up in turn, and one that stays.
        self.once, self.always = {}, {}
        self._gcs = gcs

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def seen(self, kind):
        return [request for request in self.requests if request.kind == kind]

    def answer(self, request):
        self.requests.append(request)
        queued = self.once.get(request.kind)
        fault = queued.pop(0) if queued else self.always.get(request.kind)
        return fault(request, self._forward) if fault else self._forward(request)

    def _forward(self, request):
        if request.kind == "token":
            token = {"access_token": f"token-{len(self.seen('token'))}", "expires_in": 3600}
            return 200, {}, json.dumps(token).encode()
        headers = {**request.headers, "Content-Length": str(len(request.body))}
        with closing(http.client.HTTPConnection("127.0.0.1", self._gcs.port)) as upstream:
            upstream.request(request.method, request.path, request.body, headers)
            response = upstream.getresponse()
            return response.status, dict(response.headers), response.read()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.answer(Request(self.command, self.path, self.headers, body))
        if answer is None:
            self.close_connection = True
            return
        status, headers, body = answer
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = relay
