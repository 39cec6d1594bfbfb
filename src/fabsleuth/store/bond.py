"""Ties a workspace folder to its PostgreSQL database.

A manifest that met another folder would overwrite and sweep away that folder's Parquet files. So both hold
one random id: the folder in a file, and the database as a table's comment, which `pg_dump` keeps.
"""

import uuid
from pathlib import Path

import sqlalchemy as sa

from fabsleuth.store.artifacts import whole_file


def of_database(connection: sa.Connection) -> str | None:
    query = "SELECT obj_description(to_regclass('workspace_format'), 'pg_class')"
    return connection.exec_driver_sql(query).scalar()


def in_file(path: Path) -> str | None:
    return path.read_text("utf-8").strip() if path.exists() else None


def renew(connection: sa.Connection, path: Path) -> None:
    """Give the database a new id, and write it to the file."""
    new = uuid.uuid4().hex
    connection.exec_driver_sql(f"COMMENT ON TABLE workspace_format IS '{new}'")
    with whole_file(path) as partial:
        partial.write_text(new, "utf-8")
