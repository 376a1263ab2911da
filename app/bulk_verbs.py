"""What the verbs share that take several connectors."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any

import click

from tailrace.app.verbs import CONNECTOR_NAME, SOMETHING_FAILED, Session

STATES = {"pause": "PAUSED", "resume": "RUNNING"}
#: What each action is doing to a connector, and what a dry run says of it.
DOINGS = {
    "pause": ("pausing", "would be paused"),
    "resume": ("resuming", "would be resumed"),
    "stop": ("stopping", "would be stopped"),
    "restart-failed": ("restarting its failed tasks", "its failed tasks would be restarted"),
}


@dataclass(frozen=True)
class Chosen:
    #: The field of the request that says which connectors.
    which: Mapping[str, Any]
    dry_run: bool

    @property
    def single(self) -> str | None:
        """The name, if this is a plain call for one connector, which Connect's routes serve."""
        names = self.which.get("names", ())
        return names[0] if len(names) == 1 and not self.dry_run else None

    def act(self, session: Session, action: str) -> None:
        body = {"action": action, "dry_run": self.dry_run, **self.which}
        reply = session.call("POST", "/connector-actions", body)
        if not reply["results"] and "match" in self.which:
            raise click.ClickException(f"no connector matches {self.which['match']!r}")
        if len(self.which.get("names", ())) == 1 and action in STATES:
            # The call that this dry run stands for also takes a stopped connector.
            for each in (each for each in reply["results"] if each["state"] == "STOPPED"):
                each.update(changed=True, state=STATES[action])
        rows = [(each["name"], self._result(each, action)) for each in reply["results"]]
        session.show(reply, ("NAME", "RESULT"), rows)
        if any(each["error"] for each in reply["results"]):
            sys.exit(SOMETHING_FAILED)

    def _result(self, result: Mapping[str, Any], action: str) -> str:
        if result["error"]:
            return f"failed: {result['error']}"
        return DOINGS[action][self.dry_run] if result["changed"] else f"stays {result['state']}"


def choosing(verb: Callable[..., None]) -> Callable[..., None]:
    """Gives a verb the arguments that choose connectors, and passes them on as `chosen`."""

    @click.argument("names", nargs=-1, type=CONNECTOR_NAME, metavar="[NAME]...")
    @click.option("--all", "every", is_flag=True, help="Every connector that is not stopped.")
    @click.option("--match", metavar="GLOB", help="Those of them whose names match, as in 'eu-*'.")
    @click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
    @wraps(verb)
    def with_choice(session: Session, /, **given: Any) -> None:
        ways = {"names": given.pop("names"), "all": given.pop("every"), "match": given.pop("match")}
        which = {way: value for way, value in ways.items() if value or value == ""}
        if len(which) != 1:
            raise click.UsageError("Give one or more names, or --all, or --match.")
        verb(session, Chosen(which, given.pop("dry_run")), **given)

    return with_choice
