"""Empty test databases on each system. `.ci/servers` starts the servers and exports their URLs."""

import os
import uuid
from contextlib import contextmanager

import duckdb
import pytest
import sqlalchemy as sa

SERVERS = ["postgresql", "mariadb"]
SYSTEMS = ["duckdb", "sqlite", *SERVERS]
DRIVERS = {"postgresql": "postgresql+psycopg", "mariadb": "mysql+pymysql"}


class Database:
    """A test database. `source` is the path or URL that a user would pass to rowdist.

    The SQL of the tests quotes identifiers with double quotes on every system.
    """

    def __init__(self, system, source):
        self.system, self.source = system, source

    def create_engine(self, **options):
        """Return a SQLAlchemy engine for a SQLite or server database."""
        if self.system == "sqlite":
            return sa.create_engine(f"sqlite:///{self.source}", **options)
        url = sa.make_url(self.source).set(drivername=DRIVERS[self.system])
        return sa.create_engine(url, **options)

    @contextmanager
    def open_cursor(self):
        """Yield a cursor in autocommit mode."""
        if self.system == "duckdb":
            with duckdb.connect(self.source) as connection:
                yield connection
            return
        engine = self.create_engine(poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
        with engine.connect() as connection:
            cursor = connection.connection.cursor()
            if self.system == "mariadb":
                cursor.execute("SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'")
            yield cursor

    def run(self, *statements):
        """Execute `statements` in one session, and return the rows of the last one."""
        with self.open_cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def create(self, name, columns, rows):
        """Create the table `name` with the SQL column definitions `columns`, and insert `rows`."""
        values = ", ".join(f"({', '.join(map(to_sql_literal, row))})" for row in rows)
        table = quote_name(name)
        self.run(f"CREATE TABLE {table} ({columns})", f"INSERT INTO {table} VALUES {values}")

    def list_tables(self):
        """Return the sorted names of the tables, without views."""
        if self.system == "duckdb":
            return sorted(name for (name,) in self.run("SELECT table_name FROM duckdb_tables()"))
        return sorted(sa.inspect(self.create_engine(poolclass=sa.NullPool)).get_table_names())


def quote_name(name):
    return '"' + name.replace('"', '""') + '"'


def to_sql_literal(value):
    if value is None or isinstance(value, int | float):
        return "NULL" if value is None else repr(value)
    return "'" + str(value).replace("'", "''") + "'"


def get_server_url(system):
    """Return the URL of the server for `system`, or skip the test if there is none."""
    url = os.environ.get(f"ROWDIST_TEST_{system.upper()}")
    return url or pytest.skip(f"needs a {system} server: run the tests under .ci/servers")


@contextmanager
def create_empty_database(system, directory):
    """Yield a new database: a path in `directory`, or a server database that is dropped on exit."""
    if system not in SERVERS:
        yield Database(system, str(directory / f"shop.{system}"))
        return
    server, name = Database(system, get_server_url(system)), f"test_{uuid.uuid4().hex}"
    server.run(f"CREATE DATABASE {name}")
    yield Database(system, f"{server.source.rpartition('/')[0]}/{name}")
    server.run(f"DROP DATABASE {name}" + " WITH (FORCE)" * (system == "postgresql"))


@pytest.fixture(params=SYSTEMS)
def database(request, tmp_path):
    with create_empty_database(request.param, tmp_path) as empty_database:
        yield empty_database


def select_databases(*systems):
    """Return a decorator that restricts the `database` fixture to `systems`."""
    return pytest.mark.parametrize("database", systems, indirect=True)
