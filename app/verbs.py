"""What the verbs of the `tailrace` command share: client options and output."""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any

import click
import orjson

from tailrace.app.client import Client
from tailrace.core.errors import TailraceError

DEFAULT_URL = "http://127.0.0.1:8083"
#: The exit code when the call worked and what it shows has failed.
SOMETHING_FAILED = 3

CLIENT_OPTIONS = (
    click.option("--url", envvar="TAILRACE_URL", help=f"A worker's API.  [default: {DEFAULT_URL}]"),
    click.option("--token", envvar="TAILRACE_API_TOKEN", help="Default: $TAILRACE_API_TOKEN."),
    click.option("--output", "-o", type=click.Choice(["table", "json"]), help="Default: table."),
)


class Session:
    """The client options, which may stand before the verb or after it."""

    def __init__(self, **own: str | None) -> None:
        context = click.get_current_context()
        outer = context.find_root().params

        def option(name: str) -> str | None:
            is_typed = context.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE
            return own[name] if is_typed else outer[name]

        client = Client(option("url") or DEFAULT_URL, option("token"))
        self.call, self.stream = client.call, client.stream
        self._wants_json = option("output") == "json"

    def show(self, reply: Any, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        if self._wants_json:
            click.echo(orjson.dumps(reply, option=orjson.OPT_INDENT_2))
            return
        lines = [[printable(cell) for cell in row] for row in (headings, *rows) if row]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            click.echo("  ".join(map(str.ljust, line, widths)).rstrip())

    def show_more(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """A second table of a reply that has been shown."""
        if not self._wants_json:
            click.echo()
            self.show(None, headings, rows)

    def confirm(self, name: str, result: str) -> None:
        self.show({"name": name, "result": result}, (), [(f"{name}: {result}",)])


def printable(cell: object) -> str:
    return "".join(char if char.isprintable() else " " for char in str(cell))


def _with_client_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in CLIENT_OPTIONS:
        function = option(function)
    return function


class Tailrace(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TailraceError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Tailrace)
@click.version_option(package_name="tailrace")
@_with_client_options
def main(**_: str | None) -> None:
    """Kafka connectors on Faust: mirror topics, archive to S3, commit to Iceberg."""


def client_verb(name: str) -> Callable[[Callable[..., None]], click.Command]:
    def declare(function: Callable[..., None]) -> click.Command:
        @wraps(function)
        def invoke(url: str | None, token: str | None, output: str | None, **rest: Any) -> None:
            function(Session(url=url, token=token, output=output), **rest)

        return main.command(name)(_with_client_options(invoke))

    return declare
