"""Trying a config's connections and rights with no worker around."""

import json

import uvloop

from tailrace.config.worker import WorkerSettings
from tailrace.service.probes import try_out
from tailrace.tables.specs import Spec


class Tried:
    """`failed`, `warned` and `untried` give each such check's cause and fix, by its name."""

    def __init__(self, bootstrap, config, worker=(), seconds=60):
        settings = WorkerSettings.parse({"bootstrap.servers": bootstrap, **dict(worker)})[0]
        reply = uvloop.run(try_out(config, settings, Spec(name=config["name"]), seconds))
        self.text = json.dumps(reply)
        self.passed, self.failed, self.warned, self.untried = (
            {c["name"]: f"{c['cause']} | {c['fix']}" for c in reply["checks"] if c["result"] == r}
            for r in ("ok", "failed", "warning", "not_checkable")
        )
        assert reply["ok"] == (not self.failed)
