"""What the verbs of the `tailrace` command share: client options and output."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import wraps
from importlib import import_module
from itertools import pairwise
from typing import Any

import click
import orjson
from click.shell_completion import CompletionItem

from tailrace.app.client import Client, Refused
from tailrace.app.verb_files import VERB_FILES
from tailrace.core.errors import TailraceError

DEFAULT_URL = "http://127.0.0.1:8083"
#: The exit code when the call worked and what it shows has failed.
SOMETHING_FAILED = 3
COMPLETION_SECONDS = 2
#: In `Context.meta`, while the caller waits for its one JSON document.
OWES_JSON = "tailrace.owes_json"

CLIENT_OPTIONS = (
    click.option("--url", envvar="TAILRACE_URL", help=f"A worker's API.  [default: {DEFAULT_URL}]"),
    click.option("--token", envvar="TAILRACE_API_TOKEN", help="Default: $TAILRACE_API_TOKEN."),
    click.option("--ca-file", envvar="TAILRACE_CA_FILE", help="PEM certificates to trust."),
    click.option("--output", "-o", type=click.Choice(["table", "json"]), help="Default: table."),
)


def _option(context: click.Context, name: str) -> str | None:
    """The client options may stand before the verb or after it."""
    is_typed = context.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE
    return (context if is_typed else context.find_root()).params.get(name)


def _client(context: click.Context, **more: float) -> Client:
    url, token, ca_file = (_option(context, name) for name in ("url", "token", "ca_file"))
    return Client(url or DEFAULT_URL, token, ca_file or None, **more)


class Session:
    def __init__(self, context: click.Context) -> None:
        client = _client(context)
        self.call, self.stream = client.call, client.stream
        self.wants_json = _option(context, "output") == "json"
        self._meta = context.meta

    def answer_in_json(self) -> None:
        self.wants_json = self._meta[OWES_JSON] = True

    def show(self, reply: Any, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        if self.wants_json:
            _echo_json(reply)
            self._meta[OWES_JSON] = False
            return
        lines = [[printable(cell) for cell in row] for row in (headings, *rows) if row]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            click.echo("  ".join(map(str.ljust, line, widths)).rstrip())

    def show_more(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """A second table of a reply that has been shown."""
        if not self.wants_json:
            click.echo()
            self.show(None, headings, rows)

    def confirm(self, name: str, result: str) -> None:
        self.show({"name": name, "result": result}, (), [(f"{name}: {result}",)])


def printable(cell: object) -> str:
    return "".join(char if char.isprintable() else " " for char in str(cell))


def remark(kind: str, text: str) -> None:
    """A line on standard error."""
    click.echo(f"{kind}: {printable(text)}", err=True)


def _echo_json(document: Any) -> None:
    click.echo(orjson.dumps(document, option=orjson.OPT_INDENT_2))


def _with_client_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in CLIENT_OPTIONS:
        function = option(function)
    return function


class _ConnectorName(click.types.StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        with suppress(TailraceError):
            names = _client(ctx, timeout=COMPLETION_SECONDS).call("GET", "/connectors")
            return [CompletionItem(name) for name in names if name.startswith(incomplete)]
        return []


#: The type of an argument that the shell completes with the connectors' names.
CONNECTOR_NAME = _ConnectorName()


class Tailrace(click.Group):
    """Imports a verb's file only when the verb is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(verb for verbs in VERB_FILES.values() for verb in verbs)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for file in [file for file, verbs in VERB_FILES.items() if cmd_name in verbs] or VERB_FILES:
            import_module(f"tailrace.app.{file}")
        return super().get_command(ctx, cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A command line that cannot be parsed may still ask for its error as JSON."""
        asks = {"-ojson", "--output=json", "-o json", "--output json"}
        ctx.meta[OWES_JSON] = not asks.isdisjoint([*args, *map(" ".join, pairwise(args))])
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (TailraceError, click.ClickException) as error:
            shown = error if isinstance(error, click.ClickException) else _as_shown(error)
            if ctx.meta[OWES_JSON]:
                status = error.status if isinstance(error, Refused) else None
                message = shown.format_message().encode(errors="replace").decode()
                _echo_json({"error": {"message": message, "status": status}})
            raise shown from None


def _as_shown(error: TailraceError) -> click.ClickException:
    return click.ClickException("\n".join(map(printable, str(error).splitlines())))


@click.group(cls=Tailrace)
@click.version_option(package_name="tailrace")
@_with_client_options
def main(**_: str | None) -> None:
    """Kafka connectors on Faust: mirror topics, archive to S3, commit to Iceberg."""


def client_verb(
    name: str, group: click.Group = main
) -> Callable[[Callable[..., None]], click.Command]:
    """Declare a verb that takes a `Session`. Outside a subgroup, its NAME is a connector's."""

    def declare(function: Callable[..., None]) -> click.Command:
        @wraps(function)
        def invoke(url: Any, token: Any, ca_file: Any, output: Any, **rest: Any) -> None:
            function(Session(click.get_current_context()), **rest)

        command = group.command(name)(_with_client_options(invoke))
        for parameter in command.params:
            if group is main and parameter.name == "name" and parameter.type is click.STRING:
                parameter.type = CONNECTOR_NAME
        return command

    return declare
