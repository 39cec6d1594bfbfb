"""The web app, the MCP server, and the accounts that they use."""

import sys
from typing import Annotated

import typer

from fabsleuth.cli.ask import ModelOption
from fabsleuth.cli.common import (
    JsonOption,
    WorkspaceOption,
    listing_group,
    open_workspace,
    print_json,
    print_rows,
    say,
)

HostOption = Annotated[str, typer.Option(help="Any address but loopback needs accounts.")]
PortOption = Annotated[int, typer.Option(min=1, max=65535)]


def serve(
    host: HostOption = "127.0.0.1",
    port: PortOption = 8000,
    model: ModelOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Run the web app, with the REST API at /api and MCP at /mcp."""
    from fabsleuth.serving import server
    from fabsleuth.web.app import web_app

    with open_workspace(workspace, model=model) as opened:
        app = web_app(opened, host)
        say(f"Open http://{f'[{host}]' if ':' in host else host}:{port}", aside=True)
        server.serve(app, host, port)


def mcp(
    http: Annotated[bool, typer.Option("--http", help="Streamable HTTP at /mcp, in place of stdio.")] = False,
    host: HostOption = "127.0.0.1",
    port: PortOption = 8001,
    workspace: WorkspaceOption = None,
) -> None:
    """Offer every tool, and ask, to an assistant over MCP."""
    from fabsleuth.mcp.server import http_app, serve_stdio
    from fabsleuth.serving import server

    with open_workspace(workspace) as opened:
        if not http:
            serve_stdio(opened)
            return
        app = server.guarded(http_app(opened), opened, host)
        say(f"MCP at http://{host}:{port}/mcp", aside=True)
        server.serve(app, host, port)


def list_users(workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """List the accounts."""
    with open_workspace(workspace) as opened:
        rows = [vars(user) for user in opened.accounts.users()]
    (print_json if as_json else print_rows)(rows)


users = listing_group("Manage the accounts that may use a server.", list_users)


@users.command()
def add(
    name: str,
    role: Annotated[str, typer.Option(help="viewer, engineer or admin.")] = "viewer",
    password: Annotated[bool, typer.Option(help="Without one, the account can only use tokens.")] = True,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add an account, or change its role and password. The password is asked for, or read from stdin."""
    secret = None
    if password and sys.stdin.isatty():
        secret = typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    elif password:
        secret = sys.stdin.readline().rstrip("\r\n")
    with open_workspace(workspace) as opened:
        opened.accounts.put(name, role, secret)
    _report({"name": name, "role": role}, f"{name} has the role {role}.", as_json)


@users.command()
def token(name: str, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Print a new API token for an account. It is shown only once."""
    with open_workspace(workspace) as opened:
        made = opened.accounts.new_token(name)
    _report({"token": made}, made, as_json)


@users.command()
def revoke(name: str, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """End all of an account's tokens and logins."""
    with open_workspace(workspace) as opened:
        opened.accounts.revoke_all(name)
    _report({"revoked": name}, f"The tokens and logins of {name} have ended.", as_json)


@users.command()
def remove(name: str, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Remove an account."""
    with open_workspace(workspace) as opened:
        opened.accounts.remove(name)
    _report({"removed": name}, f"Removed {name}.", as_json)


def _report(value: dict[str, str], text: str, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        say(text)
