"""What the folders of `plugin.path` hold. Nothing here imports any of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path
from zipfile import BadZipFile, is_zipfile

PURE_WHEEL = "-none-any.whl"


@dataclass
class Survey:
    #: The folders and wheels to import from.
    locations: list[str] = field(default_factory=list)
    #: Why each folder or wheel that is left out is.
    unused: dict[str, str] = field(default_factory=dict)


def survey(entries: Iterable[str]) -> Survey:
    """As in Kafka Connect, an entry holds a plugin, or a folder for each of several."""
    found = Survey()
    for entry in entries:
        root, before = Path(entry).absolute(), len(found.locations)
        try:
            children = [] if root.is_file() else sorted(root.iterdir())
        except OSError as error:
            found.unused[entry] = (error.strerror or "unreadable").lower()
            continue
        for place in (root, *children):
            try:
                if place == root or place.is_dir():
                    _look_in(place, found)
            except (OSError, ValueError, TypeError, BadZipFile) as error:
                found.unused[str(place)] = f"its packages cannot be read: {type(error).__name__}"
        if len(found.locations) == before:
            reason = "it holds no Python plugin (jars cannot run here: see docs/plugins.md)"
            found.unused.setdefault(entry, reason)
    return found


def _look_in(place: Path, found: Survey) -> None:
    """Wheels beside a plugin count too, as they may be its libraries."""
    locations = [str(place)] if place.is_dir() else []
    for wheel in sorted(place.glob("*.whl")) if locations else [place]:
        if wheel.name.endswith(PURE_WHEEL) and is_zipfile(wheel):
            locations.append(str(wheel))
        elif wheel.suffix == ".whl":
            found.unused[str(wheel)] = "only a pure Python wheel loads; use pip install --target"
    # Every package is read, since a damaged one would break each later search for plugins.
    groups = [entry.group for dist in distributions(path=locations) for entry in dist.entry_points]
    if any(group.startswith("tailrace.") for group in groups):
        found.locations += locations
