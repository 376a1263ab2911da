"""The part of Kafka Connect's API that a move uses. It runs nothing."""

import json
import threading
from base64 import b64encode
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass
class Java:
    config: dict
    state: str = "RUNNING"
    task_state: str = "RUNNING"
    offsets: list = field(default_factory=list)
    #: Whether its task outlives a stop.
    hangs: bool = False

    @property
    def view(self):
        has_task = self.state == "RUNNING" or self.hangs
        tasks = [{"id": 0, "state": self.task_state, "trace": str(self.config)}] * has_task
        status = {"connector": {"state": self.state}, "tasks": tasks}
        return {"info": {"config": self.config}, "status": status}


class ConnectStandIn(ThreadingHTTPServer):
    def __init__(self, kafka_cluster_id, tls=None, credentials=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.identity = {"version": "4.0.0", "kafka_cluster_id": kafka_cluster_id}
        self.authorization = credentials and f"Basic {b64encode(credentials.encode()).decode()}"
        self.connectors = {}
        #: The status and message with which the next changes fail.
        self.faults = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, name, config, **more):
        self.connectors[name] = Java({"name": name, **config}, **more)
        return self.connectors[name]

    def answer(self, method, path, body):
        if method != "GET" and self.faults:
            status, message = self.faults.pop(0)
            return status, {"message": message}
        match method, [unquote(part) for part in path.split("/")[1:]]:
            case "GET", [""]:
                return 200, self.identity
            case "GET", ["connectors?expand=info&expand=status"]:
                return 200, {name: java.view for name, java in self.connectors.items()}
            case "PUT", ["connectors", name, "stop" | "resume" as verb]:
                self.connectors[name].state = "STOPPED" if verb == "stop" else "RUNNING"
                return 202, None
            case "GET", ["connectors", name, "offsets"]:
                return 200, {"offsets": self.connectors[name].offsets}
            case "PATCH", ["connectors", name, "offsets"]:
                return self._alter(self.connectors[name], body["offsets"])
        return 404, {"message": "HTTP 404 Not Found"}

    def _alter(self, java, entries):
        is_negative = any(each["offset"] and each["offset"]["offset"] < 0 for each in entries)
        if java.state == "RUNNING" or not entries or is_negative:
            return 400, {"message": "These offsets cannot be altered"}
        places = [each["partition"] for each in entries]
        kept = [each for each in java.offsets if each["partition"] not in places]
        java.offsets = kept + [each for each in entries if each["offset"]]
        return 200, {"message": "Altered"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        if self.headers["Authorization"] == self.server.authorization:
            status, reply = self.server.answer(self.command, self.path, body)
        else:
            status, reply = 401, {"message": f"Refused {self.headers['Authorization']}"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"" if reply is None else json.dumps(reply).encode())

    do_PUT = do_PATCH = do_GET

    def log_message(self, *_):
        pass
