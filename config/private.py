"""What a connector's config may read only if the worker's settings list it."""

from collections.abc import Mapping
from os.path import expanduser, realpath
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tailrace.config import sasl, tls
from tailrace.config.files import files_at

CONFIG_FILE, CONNECTOR_FILES = "tailrace.worker.config", "tailrace.connectors"
#: A process's environment, and the tokens that platforms mount for it.
PLATFORM_FOLDERS = (
    "/proc",
    *(f"/var/run/secrets/{name}" for name in ("kubernetes.io", "azure")),
    *(f"/var/run/secrets/{name}eks.amazonaws.com" for name in ("", "pods.")),
)


def is_within(path: str | Path, roots: tuple[str | Path, ...]) -> bool:
    """Links are followed anew each time, as Kubernetes moves them to rotate a secret."""
    real = Path(realpath(path))
    return any(real.is_relative_to(realpath(root)) for root in roots)


def is_private_file(path: str | Path, worker_keys: Mapping[str, str]) -> bool:
    """The worker's configs and identity, and hidden files of its home such as `~/.aws`."""
    home = Path(expanduser("~"))  # noqa: PTH111 - Path's own raises for a user with no home.
    own: list[str | Path] = [*PLATFORM_FOLDERS, *home.glob(".*")]
    for name, value in worker_keys.items():
        if value and name.endswith((CONFIG_FILE, tls.KEY_FILE)):
            own.append(value)
        elif name.endswith(sasl.TOKEN_URL) and value.lower().startswith("file:"):
            own.append(unquote(urlsplit(value).path))
        elif value and name == CONNECTOR_FILES:
            own += [file for entry in value.split(",") for file in files_at(Path(entry))]
    return is_within(path, tuple(own))


def is_private_key(text: str, worker_keys: Mapping[str, str]) -> bool:
    keys = [value for name, value in worker_keys.items() if value and name.endswith(tls.KEY_TEXT)]
    return text.strip() in keys
