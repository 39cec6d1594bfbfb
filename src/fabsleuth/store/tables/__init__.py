"""The database's tables, one module a topic. A change after a release needs a migration.

PostgreSQL's usual index refuses a value over 2.7 kB, so there free text has a hash index or none.
"""

from sqlalchemy import MetaData

metadata = MetaData()
