"""A Schema Registry: franz-go's `srfake`, which keeps schemas in memory and accepts any change."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tailrace.testing.sandbox import conda
from tailrace.testing.sandbox.downloads import SandboxError, cached
from tailrace.testing.sandbox.server import HOST, Server

_MODULE, _VERSION = "github.com/twmb/franz-go/pkg/sr", "v1.9.0"
_SOURCES = {
    "go.mod": f"module registry\ngo 1.26.0\nrequire {_MODULE} {_VERSION}\n",
    "go.sum": (
        f"{_MODULE} {_VERSION} h1:5E/hQM7K94d5dyzwC2wyrGRm9KvdUZNQxbJSdwheB2k=\n"
        f"{_MODULE} {_VERSION}/go.mod h1:0e5hm0JSPT4vq7CDAvOLpaKuGAVrV06sWS34RnpRfz4=\n"
    ),
    "main.go": f"""package main

import (
	"log"
	"net/http"
	"os"

	"{_MODULE}/srfake"
)

func main() {{
	log.Fatal(http.ListenAndServe(os.Args[1], srfake.NewRegistry().Handler()))
}}
""",
}


class SchemaRegistry(Server):
    """It forgets its schemas when it stops."""

    def __init__(self) -> None:
        super().__init__()
        self.url = f"http://{HOST}:{self.port}"

    def _prepare(self) -> list[str | Path]:
        folder = cached(f"srfake-{_VERSION}", "a Schema Registry", _build)
        return [folder / "registry", f"{HOST}:{self.port}"]

    def _is_ready(self) -> bool:
        return self._http("GET", "/subjects")[0] == 200


def _build(folder: Path) -> None:
    for name, text in _SOURCES.items():
        (folder / name).write_text(text)
    go = shutil.which("go")
    if go is None or _compile(go, folder).returncode:  # The system's may be too old.
        built = _compile(conda.installed("go-nocgo", "1.26") / "bin" / "go", folder)
        if built.returncode:
            raise SandboxError(built.stderr)


def _compile(go: str | Path, folder: Path) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as scratch:
        environment = {name: value for name, value in os.environ.items() if name != "GOROOT"}
        environment |= {"CGO_ENABLED": "0", "GOTOOLCHAIN": "local", "GOWORK": "off"}
        environment |= {"GOCACHE": f"{scratch}/build", "GOMODCACHE": f"{scratch}/modules"}
        # With no optimizing, which takes most of a first build's time.
        flags = ["-modcacherw", "-buildvcs=false", "-gcflags=all=-N -l"]
        command = [go, "build", *flags, "-o", "registry"]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
