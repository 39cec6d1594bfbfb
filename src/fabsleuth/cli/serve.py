"""The web app."""

from fabsleuth.cli.ask import ModelOption
from fabsleuth.cli.common import WorkspaceOption, open_workspace, say
from fabsleuth.cli.servers import HostOption, PortOption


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
