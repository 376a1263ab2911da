"""Plugin packages made on the spot, and a process that forgets them afterwards."""

import sys
from contextlib import contextmanager

from tailrace.config.secrets import PROVIDED
from tailrace.core import plugins


def write_package(folder, module, source, entries):
    """Lay a module out as pip would. `entries` maps each kind to names and their objects."""
    metadata = folder / f"{module}-1.0.dist-info"
    metadata.mkdir(parents=True)
    (folder / f"{module}.py").write_text(source)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
    lines = []
    for kind, objects in entries.items():
        lines += [f"[tailrace.{kind}s]", *(f"{n} = {module}:{o}" for n, o in objects.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    return folder


@contextmanager
def forgetting_plugins_and_secrets():
    path, provided = list(sys.path), PROVIDED._stand_ins
    try:
        yield
    finally:
        sys.path[:], PROVIDED._stand_ins = path, provided
        plugins.installed.cache_clear()
        plugins._by_alias.cache_clear()
