"""The `tailrace` command, and the verbs that call no worker. `verb_files` lists the others."""

import os
from collections.abc import Sequence
from pathlib import Path

import click
from click.shell_completion import shell_complete

from tailrace.app.allocator import return_memory_promptly
from tailrace.app.verbs import COMPLETE, FILES, main

__all__ = ["main"]


class _RunCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Take MirrorMaker 2's `--clusters A B`, for which click has no kind of option."""
        joined: list[str] = []
        for arg in args:
            if joined[-2:-1] == ["--clusters"] and not (arg.startswith("-") or Path(arg).is_file()):
                joined[-1] += f",{arg}"
            else:
                joined.append(arg)
        return super().parse_args(ctx, joined)


@main.command(cls=_RunCommand)
@FILES
@click.option("--clusters", metavar="ALIAS...", multiple=True, help="Only the flows into these.")
@click.option("--port", "-p", type=click.IntRange(1, 65535), help="The API's port.")
def run(files: Sequence[Path], clusters: Sequence[str], port: int | None) -> None:
    """Run a standalone worker.

    FILES are an optional worker.properties, then connectors or MirrorMaker 2's mm2.properties.
    """
    return_memory_promptly()
    from tailrace.app.json_logs import begin_json_if_chosen

    begin_json_if_chosen(os.environ)
    from tailrace.app import standalone

    standalone.run(files, port, " ".join(clusters).replace(",", " ").split())


@main.command()
def demo() -> None:
    """Run all three jobs on local servers, and show what arrives."""
    from tailrace.testing.demo import run_demo

    run_demo()


@main.command()
def sandbox() -> None:
    """Keep the demo's servers running, to try connectors against."""
    from tailrace.testing.demo import serve

    serve()


@main.command()
@click.argument("plugin", required=False)
def settings(plugin: str | None) -> None:
    """Print the reference of all settings, or those of PLUGIN: a connector, or "worker"."""
    from tailrace.config.reference import reference, whole_reference

    click.echo(reference(plugin) if plugin else whole_reference())


@main.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script with which a shell completes verbs, flags and connectors' names."""
    shell_complete(main, {}, "tailrace", COMPLETE, f"{shell}_source")
