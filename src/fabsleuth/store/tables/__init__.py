"""The database's tables, one module a topic. A change after a release needs a migration."""

from sqlalchemy import MetaData

metadata = MetaData()
