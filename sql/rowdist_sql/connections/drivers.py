"""SQLAlchemy engines and sessions, with errors converted to one line without the password."""

import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from rowdist_sql.connections.sql_logging import is_sql_logging_enabled, log_statement
from rowdist_sql.errors import RowdistError, get_first_line

DEFAULT_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
# For each driver module, the extra of the rowdist package that installs it.
DRIVER_EXTRAS = {"psycopg": "postgresql", "pymysql": "mysql"}
# MySQL converts TIMESTAMP values to and from the session's time zone.
MYSQL_SET_UTC = "SET time_zone = '+00:00'"
MYSQL_MAX_LIMIT = 2**64 - 1  # the row limit that means "no limit" in MySQL


def create_sqlite_engine(path: Path, *, is_writable: bool = False) -> sa.Engine:
    """Return an engine for the SQLite file `path`, which is created only if `is_writable`."""
    # A hot journal left by a killed writer must be rolled back, which requires write access.
    read_mode = "rw" if Path(f"{path}-journal").exists() else "ro"
    mode = "rwc" if is_writable else read_mode
    return sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        creator=lambda: sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True),
        poolclass=sa.NullPool,
    )


def create_url_engine(raw_url: str | sa.URL) -> sa.Engine:
    """Return an engine without connection pooling. Errors never quote the URL."""
    try:
        url = sa.make_url(raw_url)
        if "@" in f"{url.host}{url.database}":  # an unescaped @ in the password
            raise ValueError
    except (sa.exc.ArgumentError, ValueError):
        raise RowdistError(
            "Cannot read the database URL. Write it as 'postgresql://user:***@host/database', "
            "with %40 for an at sign in the password."
        ) from None
    url = url.set(drivername=DEFAULT_DRIVERS.get(url.drivername, url.drivername))
    if url.drivername == DEFAULT_DRIVERS["postgresql"]:  # SQL_ASCII would otherwise return bytes
        url = url.update_query_dict({"client_encoding": "utf8"})
    try:
        return sa.create_engine(url, poolclass=sa.NullPool)
    except ImportError as error:
        extra = DRIVER_EXTRAS.get(error.name or "")
        hint = f"pip install 'rowdist[{extra}]'" if extra else "Install it"
        message = f"The database driver {error.name or url.drivername!r} is missing. {hint}."
    except sa.exc.NoSuchModuleError:
        message = f"No driver for {url.drivername!r} URLs. Install its SQLAlchemy dialect."
    except (sa.exc.ArgumentError, ValueError, TypeError):
        message = f"The {url.drivername!r} driver refuses the URL. Check its options."
    raise RowdistError(message)


def get_dialect_name(engine: sa.Engine) -> str:
    """Return the name of the SQL dialect of `engine`, with MariaDB reported as "mysql"."""
    return "mysql" if engine.name == "mariadb" else engine.name


def describe_database(engine: sa.Engine) -> str:
    """Return a label for the database, for error messages. It has no host or credentials."""
    url = engine.url
    if engine.name == "sqlite":
        return repr(url.database or "SQLite")
    name = f" {url.database!r}" if url.database else ""
    return f"the {engine.name} database{name}"


def quote_qualified_name(engine: sa.Engine, *names: str | None) -> str:
    """Quote the `names` that are not None as one identifier, for a statement without parameters."""
    quote = engine.dialect.identifier_preparer.quote_identifier
    parts = [name for name in names if name is not None]
    if engine.dialect.requires_name_normalize:  # SQLAlchemy shows Oracle's ORDERS as 'orders'
        parts = [engine.dialect.denormalize_name(name) for name in parts]
    text = ".".join(map(quote, parts))
    escapes_percent = "%%" in quote("%")  # for drivers whose placeholders start with %
    return text.replace("%%", "%") if escapes_percent else text


def execute_statement(
    connection: sa.Connection, statement: str, **options: Any
) -> sa.CursorResult[Any]:
    """Execute `statement` verbatim, so that % and : are not treated as placeholders."""
    return connection.exec_driver_sql(
        statement, execution_options={"no_parameters": True, **options}
    )


def get_column_names(connection: sa.Connection, table: str) -> list[str]:
    """Return the column names of `table`, which is a quoted identifier."""
    with execute_statement(connection, f"SELECT * FROM {table} LIMIT 0") as result:
        return list(result.keys())


@contextmanager
def open_session(engine: sa.Engine, verb: str) -> Iterator[sa.Connection]:
    """Yield a private connection whose transaction is rolled back unless it is committed.

    A database error becomes the RowdistError "Cannot `verb` <database>: <reason>".
    """
    dialect = get_dialect_name(engine)
    try:
        with (
            _create_private_pool(engine) as pool,
            sa.Connection(engine, pool.connect()) as connection,
        ):
            if is_sql_logging_enabled():
                _add_logging_listeners(connection)
            if dialect == "postgresql":  # use a transaction even if the engine is in autocommit
                connection.execution_options(isolation_level="READ COMMITTED")
            if dialect == "mysql":
                execute_statement(connection, f"SET sql_select_limit = {MYSQL_MAX_LIMIT}")
            yield connection
    except (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
        reason = _format_driver_error(error, engine.url)
        raise RowdistError(f"Cannot {verb} {describe_database(engine)}: {reason}.") from None


def _add_logging_listeners(connection: sa.Connection) -> None:
    """Log the statements of `connection` only, since the engine may be the user's."""

    def log_execution(statement: str, **_: Any) -> None:
        log_statement(statement)

    sa.event.listen(connection, "before_cursor_execute", log_execution, named=True)
    sa.event.listen(connection, "commit", lambda _: log_statement("COMMIT"))
    sa.event.listen(connection, "rollback", lambda _: log_statement("ROLLBACK"))


def _format_driver_error(error: Exception, url: sa.URL) -> str:
    """Return the driver's message as one printable line, without the password of `url`."""
    cause = getattr(error, "orig", None) or error
    reason = get_first_line(Exception(cause.args[-1]) if cause.args else cause)
    for password in filter(None, (url.password, url.query.get("password"))):
        reason = re.sub(rf"(?<!\w){re.escape(str(password))}(?!\w)", "***", reason)
    return "".join(character if character.isprintable() else " " for character in reason)


@contextmanager
def _create_private_pool(engine: sa.Engine) -> Iterator[sa.Pool]:
    """Yield a pool for the same database that leaves the user's sessions unchanged.

    An in-memory database exists only in the user's connection, so that connection is borrowed.
    """
    with ExitStack() as stack:
        pool = engine.pool
        is_server = get_dialect_name(engine) in ("postgresql", "mysql")
        if isinstance(pool, sa.StaticPool) and not is_server:
            pool = _create_borrowing_pool(pool.connection.dbapi_connection)
        elif isinstance(pool, sa.SingletonThreadPool) and not is_server:
            user_connection = stack.enter_context(closing(engine.raw_connection()))
            pool = _create_borrowing_pool(user_connection.dbapi_connection)
        else:
            pool = pool.recreate()
        stack.callback(pool.dispose)
        yield pool


class _BorrowedConnection:
    """A proxy for the user's DB-API connection that ignores commit, rollback and close."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        if name in ("commit", "rollback", "close"):
            return lambda: None
        return getattr(self._connection, name)


def _create_borrowing_pool(connection: Any) -> sa.Pool:
    return sa.NullPool(lambda: _BorrowedConnection(connection))


class ResolvedTable(NamedTuple):
    """The schema and table that a user-supplied name denotes. The table need not exist."""

    schema: str | None
    name: str
    """In the letter case of the catalog, if the table exists."""
    relation_types: dict[str, str]
    """The type of each relation in `schema`: "table" or "view"."""


def resolve_table(
    inspector: sa.Inspector, name: str, fold_case: Callable[[str], str], schema: str | None = None
) -> ResolvedTable:
    """Resolve `name`, which is `table` or `schema.table`, comparing names through `fold_case`.

    A table in the default `schema` whose name contains a dot takes precedence.
    """

    def list_relations(schema: str | None) -> dict[str, str]:
        views = inspector.get_view_names(schema)
        if inspector.dialect.name == "postgresql":
            views = views + inspector.get_materialized_view_names(schema)
            views = views + inspector.get_foreign_table_names(schema)  # type: ignore[attr-defined]
        tables = inspector.get_table_names(schema)
        return dict.fromkeys(tables, "table") | dict.fromkeys(views, "view")

    def match_name(name: str, candidates: Iterable[str]) -> str:
        """Return the only candidate that matches `name`, or else `name` itself."""
        matches = [other for other in candidates if fold_case(other) == fold_case(name)]
        return matches[0] if len(matches) == 1 else name

    relation_types = list_relations(schema)
    if "." in name and match_name(name, relation_types) not in relation_types:
        schemas = inspector.get_schema_names()
        prefix, _, table_name = name.partition(".")
        if match_name(prefix, schemas) in schemas:
            schema, name = match_name(prefix, schemas), table_name
            relation_types = list_relations(schema)
    return ResolvedTable(schema, match_name(name, relation_types), relation_types)
