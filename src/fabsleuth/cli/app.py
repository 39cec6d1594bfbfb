"""The list of commands, and how errors become exit codes."""

import io
import sys

import typer

from fabsleuth.cli import (
    ask,
    backup,
    data,
    demo,
    doctor,
    evaluate,
    inspect,
    memory,
    prompts,
    report,
    runs,
    scaling,
    servers,
    sources,
    tools,
    usage,
    watch,
    workflows,
)
from fabsleuth.cli.common import print_json, say
from fabsleuth.core.errors import FabsleuthError, UsageError

app = typer.Typer(
    help="Ask about a lab's tester files, past jobs and images, and get answers with evidence.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(data.ingest)
app.command()(ask.ask)
app.command()(data.sql)
app.command(context_settings=tools.FREE_OPTIONS)(tools.tool)
app.command()(report.report)
app.command()(inspect.inspect)
app.command()(watch.watch)
app.command("eval")(evaluate.evaluate)
app.add_typer(prompts.prompts, name="prompts")
app.add_typer(sources.sources, name="sources")
app.command()(backup.backup)
app.command()(backup.restore)
app.command()(doctor.doctor)
app.command()(servers.serve)
app.command()(servers.mcp)
app.command()(scaling.worker)
app.command()(scaling.move)
app.add_typer(servers.users, name="users")
app.add_typer(workflows.workflows, name="workflows")
app.add_typer(runs.runs, name="runs")
app.command()(usage.usage)
app.command()(memory.memory)
app.add_typer(runs.review, name="review")


def run(arguments: list[str]) -> int:
    """Run a command. 0 is success, 1 a failure and 2 bad usage."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        app(arguments, prog_name="fabsleuth")
    except SystemExit as leaving:
        return int(leaving.code or 0)
    except (FabsleuthError, OSError) as error:
        say(str(error), aside=True, fg="red")
        if "--json" in arguments:
            print_json({"error": str(error)})
        return 2 if isinstance(error, UsageError) else 1
    return 0
