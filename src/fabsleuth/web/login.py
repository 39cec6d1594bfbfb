"""Logging in and out."""

import re
import threading
import time
from collections import deque
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse

from fabsleuth.lab import Lab
from fabsleuth.serving.gate import LOGIN_COOKIE
from fabsleuth.web.access import VIEWER, Opened
from fabsleuth.web.rendering import render

LOGIN_LIFETIME = timedelta(hours=12)
WINDOW_MINUTES = 5
TRIES_FOR_A_NAME, TRIES_FROM_AN_ADDRESS = 5, 30

router = APIRouter(include_in_schema=False)


class Throttle:
    """Counts a try before its password is checked, so that tries made at once are all counted."""

    def __init__(self, _lab: Lab) -> None:
        self._tries: deque[tuple[float, str, str]] = deque()
        self._lock = threading.Lock()

    def admit(self, address: str, name: str) -> bool:
        with self._lock:
            while self._tries and self._tries[0][0] < time.monotonic() - 60 * WINDOW_MINUTES:
                self._tries.popleft()
            names = [tried for _, source, tried in self._tries if source == address]
            if len(names) >= TRIES_FROM_AN_ADDRESS or names.count(name) >= TRIES_FOR_A_NAME:
                return False
            self._tries.append((time.monotonic(), address, name))
            return True

    def forgive(self, address: str, name: str) -> None:
        with self._lock:
            self._tries = deque(entry for entry in self._tries if entry[1:] != (address, name))


@router.get("/login")
def login_page(request: Request, target: Annotated[str, Query(alias="next")] = "/") -> Response:
    if request.state.user:
        return RedirectResponse(_on_this_site(target), 303)
    return render(request, "login.html", target=target)


@router.post("/login")
def log_in(
    request: Request,
    workspace: Opened,
    name: Annotated[str, Form(max_length=64)] = "",
    password: Annotated[str, Form()] = "",
    target: Annotated[str, Form()] = "/",
) -> Response:
    throttle, address = workspace.lab.shared(Throttle), request.client.host if request.client else ""
    if not throttle.admit(address, name):
        problem = f"Too many tries. Wait {WINDOW_MINUTES} minutes."
        page = render(request, "login.html", 429, target=target, name=name, problem=problem)
        page.headers["Retry-After"] = str(60 * WINDOW_MINUTES)
        return page
    if workspace.accounts.with_password(name, password) is None:
        problem = "That name and password do not match."
        return render(request, "login.html", target=target, name=name, problem=problem)
    throttle.forgive(address, name)
    response = RedirectResponse(_on_this_site(target), 303)
    response.set_cookie(
        LOGIN_COOKIE,
        workspace.accounts.new_token(name, LOGIN_LIFETIME),
        max_age=int(LOGIN_LIFETIME.total_seconds()),
        httponly=True,
        samesite="lax",
        # Behind a TLS proxy, only the browser's Origin says that the page came over HTTPS.
        secure=request.headers.get("origin", request.url.scheme).startswith("https"),
    )
    return response


@router.post("/logout", dependencies=VIEWER)
def log_out(request: Request, workspace: Opened) -> Response:
    workspace.accounts.revoke_token(request.cookies.get(LOGIN_COOKIE, ""))
    response = RedirectResponse("/login", 303)
    response.delete_cookie(LOGIN_COOKIE)
    return response


def _on_this_site(target: str) -> str:
    return target if re.fullmatch(r"/(?!/)[^\\\x00-\x20]*", target) else "/"
