"""Who may use a server. Passwords are kept as scrypt hashes, and tokens as digests."""

import hashlib
import hmac
import re
import secrets
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, get_args

import sqlalchemy as sa

from fabsleuth.core.errors import UsageError
from fabsleuth.store.database import Database, now
from fabsleuth.store.tables.accounts import accounts, tokens

Role = Literal["viewer", "engineer", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
SHORTEST_PASSWORD = 10


@dataclass(frozen=True)
class User:
    """A viewer reads and asks, an engineer also records and decides, and an admin also removes data."""

    name: str
    role: Role

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


class Accounts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def users(self) -> list[User]:
        return [User(**row) for row in self._database.rows(_USERS.order_by(accounts.c.name))]

    def put(self, name: str, role: str, password: str | None) -> None:
        """Add or change an account. A new password ends its logins; without one it can only use tokens."""
        if not re.fullmatch(r"[\w.@-]{1,64}", name):
            raise UsageError("A name has up to 64 letters, digits and the signs . @ - _")
        if role not in ROLES:
            raise UsageError(f"There is no role {role}. Roles: {', '.join(ROLES)}.")
        if password is not None and len(password) < SHORTEST_PASSWORD:
            raise UsageError(f"A password has at least {SHORTEST_PASSWORD} characters.")
        values = {"role": role} | (
            {"password_hash": _hashed(password, secrets.token_hex(16))} if password else {}
        )
        with self._database.write() as connection:
            if not connection.execute(accounts.update().where(accounts.c.name == name), values).rowcount:
                connection.execute(accounts.insert(), values | {"name": name})
            if password:
                connection.execute(
                    tokens.delete().where(tokens.c.account == name, tokens.c.expires_at.is_not(None))
                )

    def remove(self, name: str) -> None:
        with self._database.write() as connection:
            _require(connection, name)
            connection.execute(accounts.delete().where(accounts.c.name == name))

    def with_password(self, name: str, password: str) -> User | None:
        """The user, if the password is theirs. An unknown name takes as long as a known one."""
        rows = self._database.rows(sa.select(accounts).where(accounts.c.name == name))
        stored = (rows[0]["password_hash"] if rows else None) or "$"
        matches = hmac.compare_digest(_hashed(password, stored.partition("$")[0]), stored)
        return User(name, rows[0]["role"]) if matches else None

    def new_token(self, name: str, lifetime: timedelta | None = None) -> str:
        """An API token, or with a lifetime a login's. It is shown once and cannot be recovered."""
        token = f"fs_{secrets.token_urlsafe(32)}"
        with self._database.write() as connection:
            _require(connection, name)
            connection.execute(tokens.delete().where(tokens.c.expires_at < now()))
            expires_at = None if lifetime is None else now() + lifetime
            connection.execute(
                tokens.insert().values(digest=_digest(token), account=name, expires_at=expires_at)
            )
        return token

    def with_token(self, token: str) -> User | None:
        live = sa.or_(tokens.c.expires_at.is_(None), tokens.c.expires_at > now())
        rows = self._database.rows(_USERS.join(tokens).where(tokens.c.digest == _digest(token), live))
        return User(**rows[0]) if rows else None

    def revoke_token(self, token: str) -> None:
        with self._database.write() as connection:
            connection.execute(tokens.delete().where(tokens.c.digest == _digest(token)))

    def revoke_all(self, name: str) -> None:
        with self._database.write() as connection:
            _require(connection, name)
            connection.execute(tokens.delete().where(tokens.c.account == name))


_USERS = sa.select(accounts.c.name, accounts.c.role)


def _require(connection: sa.Connection, name: str) -> None:
    if connection.scalar(sa.select(accounts.c.name).where(accounts.c.name == name)) is None:
        raise UsageError(f"There is no account {name}. `fabsleuth users` lists them.")


def _hashed(password: str, salt: str) -> str:
    # One of the parameter sets that OWASP's password storage guide gives for scrypt.
    key = hashlib.scrypt(password.encode(errors="replace"), salt=salt.encode(), n=1 << 14, r=8, p=5)
    return f"{salt}${key.hex()}"


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
