"""What a route is handed, and the role that it needs."""

from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request, Security
from fastapi.security import HTTPBearer, SecurityScopes

from fabsleuth.store.accounts import ROLES, Role, User
from fabsleuth.workspace import Workspace

# The gate has checked the token. This only puts it, and each route's role, into the OpenAPI document.
_token = HTTPBearer(scheme_name="token", auto_error=False)


def require(user: User, role: Role) -> None:
    if not user.may(role):
        raise HTTPException(403, f"This needs the {role} role, and {user.name} has the {user.role} role.")


async def _check(request: Request, needed: SecurityScopes, _: Annotated[Any, Depends(_token)]) -> None:
    for role in ROLES:
        if role in needed.scopes:
            require(request.state.user, role)


async def _workspace(request: Request) -> Workspace:
    workspace: Workspace = request.app.state.workspace
    return workspace


async def _user(request: Request) -> User:
    user: User = request.state.user
    return user


VIEWER, ENGINEER, ADMIN = ([Security(_check, scopes=[role])] for role in ROLES)
Opened = Annotated[Workspace, Depends(_workspace)]
Caller = Annotated[User, Depends(_user)]
