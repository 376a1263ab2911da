"""The layout of `--help`."""

from collections.abc import Collection, Mapping

import click

#: A verb that is not here shows last.
SECTIONS = {
    "Define connectors": "apply create update delete validate preview connection secret",
    "Watch them": "top list get status logs topics lag dead-letters holds",
    "Control them": "pause resume stop start restart limit offsets",
    "Put things right": "skip replay resolve history rollback failover restore export rebuild",
    "Move in and out": "import cutover takeover handback",
    "Yandex's flags": "connector connector-mirrormaker connector-s3-sink connector-iceberg-sink",
    "Workers": "run workers plugins loggers settings",
}
LONGEST_SUMMARY = 120


def write_verbs(formatter: click.HelpFormatter, commands: Mapping[str, click.Command]) -> None:
    rest = dict(commands)
    for heading, verbs in {**SECTIONS, "Other": " ".join(commands)}.items():
        with formatter.section(heading):
            present = [verb for verb in verbs.split() if verb in rest]
            rows = [(verb, rest.pop(verb).get_short_help_str(LONGEST_SUMMARY)) for verb in present]
            formatter.write_dl(rows)


def write_options(
    context: click.Context, formatter: click.HelpFormatter, shared: Collection[click.Parameter]
) -> None:
    """A verb's own options, and then those of every verb."""
    own = [each for each in context.command.get_params(context) if each not in shared]
    for heading, options in (("Options", own), ("Options of every verb", shared)):
        with formatter.section(heading):
            formatter.write_dl([row for each in options if (row := each.get_help_record(context))])
