"""Lets a request in, and says who made it.

On loopback the machine's own user needs no login, so the danger is a web page elsewhere that makes the
browser call this server: foreign Host and Origin headers are refused. Anywhere else every caller logs in.
"""

import getpass
import ipaddress
from urllib.parse import quote, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from fabsleuth.core.errors import Unavailable, UsageError
from fabsleuth.lab import AccessSettings
from fabsleuth.serving.rate import Rate
from fabsleuth.store.accounts import User
from fabsleuth.workspace import Workspace

LOGIN_COOKIE = "fabsleuth_login"
_PROBES = ("/healthz", "/readyz")
_OPEN_TO_ALL = (*_PROBES, "/login")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Gate:
    """ASGI middleware. It sets `request.state.user`, which is None only on the paths that are open to all."""

    def __init__(self, app: ASGIApp, workspace: Workspace, host: str) -> None:
        self._app = app
        self._accounts = workspace.accounts
        access = workspace.lab.settings.section("access", AccessSettings)
        self._hosts = [name.lower() for name in access.hosts]
        self._rate = Rate(access.requests_per_minute)
        self._anywhere = not is_loopback(host) and not self._hosts
        # A name under [access] means a proxy in front, so the callers are not this machine's user.
        self._owner = User(getpass.getuser(), "admin") if is_loopback(host) and not self._hosts else None
        if self._owner is None and not self._accounts.users():
            raise UsageError("Serving others needs accounts. Add one: fabsleuth users add NAME --role admin")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else await self._refusal(HTTPConnection(scope))
        await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, request: HTTPConnection) -> Response | None:
        if not self._is_own_site(request):
            return JSONResponse({"error": "This Host or Origin is not this server's."}, 403)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        token = bearer.strip() if scheme.lower() == "bearer" else request.cookies.get(LOGIN_COOKIE)
        path, user = request.scope["path"], self._owner
        is_probe = path in _PROBES
        if token and not (user or is_probe):
            try:
                user = await run_in_threadpool(self._accounts.with_token, token)
            except Unavailable:
                return JSONResponse({"error": "The database does not answer. Try again shortly."}, 503)
        request.state.user, request.state.needs_login = user, self._owner is None
        caller = f"user {user.name}" if user else request.client.host if request.client else ""
        if not is_probe and (seconds := self._rate.wait(caller)):
            problem = f"Over the limit of {self._rate.per_minute:,} requests a minute. Wait {seconds} s."
            return JSONResponse({"error": problem}, 429, {"Retry-After": str(seconds)})
        if user or path in _OPEN_TO_ALL or path.startswith("/static/"):
            return None
        if "text/html" in request.headers.get("accept", "") and not path.startswith(("/api/", "/mcp")):
            wanted = f"{path}?{request.url.query}".rstrip("?")
            return RedirectResponse(f"/login?next={quote(wanted)}", 303)
        return JSONResponse({"error": "Log in, or send an API token."}, 401, {"WWW-Authenticate": "Bearer"})

    def _is_own_site(self, request: HTTPConnection) -> bool:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        try:
            name, source = urlsplit(f"//{host}").hostname or "", urlsplit((origin or "").lower())
        except ValueError:
            return False
        known = self._anywhere or is_loopback(name) or name in self._hosts
        return known and (origin is None or source.netloc == host or source.netloc in self._hosts)
