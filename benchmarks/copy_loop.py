"""Builds and runs the franz-go copy loop in franz/."""

from pathlib import Path

from benchmarks.mirrored import MirroredTopics
from benchmarks.peers import CopyLoop
from benchmarks.rig import AUTHORITY, Listener
from tailrace.testing.sandbox.server import Server


class CopyProcess(Server):
    def __init__(self, loop: CopyLoop, output: MirroredTopics) -> None:
        super().__init__()
        rig, route = output.rig, output.route
        self._flags = {
            "source": rig.source.addresses[route.source],
            "target": rig.target.addresses[route.target],
            "authority": AUTHORITY.certificate_pem if route.source is Listener.TLS else "",
            "topics": ",".join(output.sources),
            "prefix": output.prefix,
            "header": "".join(map("=".join, output.added_headers)),
            "codec": output.shape.codec,
            **loop.flags,
        }

    def _prepare(self) -> list[str | Path]:
        program = self.folder / "copy"
        self._run(["go", "build", "-C", Path(__file__).with_name("franz"), "-o", program])
        return [program, *(f"-{name}={value}" for name, value in self._flags.items())]

    def _is_ready(self) -> bool:
        return True
