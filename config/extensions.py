"""The keys that extend a worker: its config providers and its folders of plugins."""

from tailrace.config.keys import Settings


class WorkerExtensions(Settings):
    pass
