"""A config provider: `${alias:section:key}` in the one JSON file that the worker names."""

import json
from pathlib import Path

from tailrace.config.extensions import Provider
from tailrace.config.keys import REQUIRED, Settings, key
from tailrace.core.errors import Transient


class VaultSettings(Settings):
    file: Path = key("file", REQUIRED, "A JSON object of sections, each an object of strings.")


def get(settings, section, keys):
    try:
        return json.loads(settings.file.read_bytes()).get(section, {})
    except FileNotFoundError:
        raise Transient(f"{settings.file} is not there") from None


PROVIDER = Provider(VaultSettings, get)
