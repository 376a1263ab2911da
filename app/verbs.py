"""What the verbs of the `tailrace` command share: client options and output."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import wraps
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
import orjson
from click.shell_completion import CompletionItem

from tailrace.app.client import TIMEOUT_SECONDS, Client, Refused
from tailrace.app.help_text import write_options, write_verbs
from tailrace.app.verb_files import VERB_FILES
from tailrace.core.errors import TailraceError

DEFAULT_URL = "http://127.0.0.1:8083"
#: The exit code when the call worked and what it shows has failed.
SOMETHING_FAILED = 3
COMPLETION_SECONDS = 2
#: The variable by which a shell asks for completions.
COMPLETE = "_TAILRACE_COMPLETE"
#: In `Context.meta`, while the caller waits for its one JSON document.
OWES_JSON = "tailrace.owes_json"

FILES = click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))


def _setting(flag: str, variable: str, metavar: str, what: str) -> click.Option:
    kind = click.Path(readable=False) if metavar == "PATH" else None
    text = f"{what} Or ${variable}."
    return click.Option([flag], type=kind, envvar=variable, metavar=metavar, help=text)


CLIENT_OPTIONS = (
    click.Option(["--output", "-o"], type=click.Choice(["table", "json"]), help="Default: table."),
    _setting("--url", "TAILRACE_URL", "URL", f"A worker, if not {DEFAULT_URL}."),
    _setting("--token", "TAILRACE_API_TOKEN", "TOKEN", "Its token."),
    _setting("--ca-file", "TAILRACE_CA_FILE", "PATH", "PEM certificates to trust."),
    _setting("--cert-file", "TAILRACE_CERT_FILE", "PATH", "A PEM client certificate."),
    _setting("--key-file", "TAILRACE_KEY_FILE", "PATH", "Its key, if in another file."),
)


def _option(context: click.Context, name: str) -> str | None:
    """The client options may stand before the verb or after it."""
    is_typed = context.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE
    return (context if is_typed else context.find_root()).params.get(name)


def _client(context: click.Context, timeout: float = TIMEOUT_SECONDS) -> Client:
    names = ("token", "ca_file", "cert_file", "key_file")
    given = {name: _option(context, name) or None for name in names}
    url = _option(context, "url")
    return Client(DEFAULT_URL if url is None else url, timeout=timeout, **given)


class Output:
    def __init__(self, context: click.Context) -> None:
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


class Session(Output):
    def __init__(self, context: click.Context) -> None:
        super().__init__(context)
        client = _client(context)
        self.call, self.stream = client.call, client.stream


def printable(cell: object) -> str:
    """One line, with nothing that a terminal would obey."""
    text = "-" if cell is None else str(cell)
    return "".join(char if char.isprintable() else " " for char in text)


def remark(kind: str, text: str) -> None:
    """A line on standard error."""
    click.echo(f"{kind}: {printable(text)}", err=True)


def _echo_json(document: Any) -> None:
    """JSON lets the 8-bit control characters through, and terminals obey those too."""
    text = orjson.dumps(document, option=orjson.OPT_INDENT_2).decode()
    click.echo(re.sub("[\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", text).encode())


class _ConnectorName(click.types.StringParamType):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        """A script's unset variable must not stand for every connector."""
        return value.strip() or self.fail("is empty", param, ctx)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        # Bash alone inserts a name as it is, and would run the `>` in that of an mm2 flow.
        quote = shlex.quote if os.environ.get(COMPLETE, "").startswith("bash") else str
        with suppress(TailraceError):
            names = _client(ctx, COMPLETION_SECONDS).call("GET", "/connectors")
            fitting = (name for name in names if name.startswith(incomplete) and name.isprintable())
            return [CompletionItem(quote(name)) for name in fitting]
        return []


class _FileOrName(_ConnectorName):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return super().shell_complete(ctx, param, incomplete) or [
            CompletionItem(incomplete, "file")
        ]


#: The type of an argument that the shell completes with the connectors' names.
CONNECTOR_NAME = _ConnectorName()
FILE_OR_NAME = _FileOrName()


class Tailrace(click.Group):
    """Imports a verb's file only when the verb is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(verb for verbs in VERB_FILES.values() for verb in verbs)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for file, verbs in VERB_FILES.items():
            if cmd_name in verbs:
                import_module(f"tailrace.app.{file}")
                return super().get_command(ctx, cmd_name)
        if not ctx.resilient_parsing:
            for likely in get_close_matches(cmd_name, self.list_commands(ctx), 1):
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {likely}?")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        found = ((verb, self.get_command(ctx, verb)) for verb in self.list_commands(ctx))
        write_verbs(formatter, {verb: command for verb, command in found if command})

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


@click.group(
    "tailrace",
    cls=Tailrace,
    params=[*CLIENT_OPTIONS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="tailrace")
def main(**_: str | None) -> None:
    """Kafka connectors on Faust: mirror topics, archive to S3, commit to Iceberg."""


class Verb(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_options(ctx, formatter, CLIENT_OPTIONS)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As in the clouds' commands, a `Switch` takes a value only after `=`."""
        switches = {flag for each in self.params if isinstance(each, Switch) for flag in each.opts}
        return super().parse_args(ctx, [arg + "=true" * (arg in switches) for arg in args])


class Switch(click.Option):
    """`--flag` or `--flag=false`. It is None if it is not given."""

    def __init__(self, flags: Sequence[str], **more: Any) -> None:
        super().__init__(flags, type=bool, metavar="[=false]", **more)


def client_verb(
    name: str, group: click.Group = main
) -> Callable[[Callable[..., None]], click.Command]:
    """Declare a verb that takes a `Session`. Outside a subgroup, its NAME is a connector's."""

    def declare(function: Callable[..., None]) -> click.Command:
        @wraps(function)
        def invoke(**given: Any) -> None:
            shared = {option.name for option in CLIENT_OPTIONS}
            own = {key: value for key, value in given.items() if key not in shared}
            function(Session(click.get_current_context()), **own)

        command = group.command(name, cls=Verb)(invoke)
        command.params += CLIENT_OPTIONS
        for parameter in command.params:
            if group is main and parameter.name == "name" and parameter.type is click.STRING:
                parameter.type = CONNECTOR_NAME
        return command

    return declare
