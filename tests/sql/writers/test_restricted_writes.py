"""Writes under restrictive server settings, privileges, constraints and locks."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

import rowdist
from rowdist import RowdistError
from support.servers import SERVERS, select_databases
from support.writers import append_keys, create_released_table, make_source


@select_databases(*SERVERS)
def test_write_needs_no_temporary_table_privilege(database):
    user, name = f"u{uuid.uuid4().hex[:12]}", database.source.rpartition("/")[2]
    account = user if database.system == "postgresql" else f"{user}@'127.0.0.1'"
    database.create("t", "id INTEGER PRIMARY KEY, x REAL", [[i, i * i] for i in range(9)])
    if database.system == "postgresql":
        grants = [
            f"CREATE USER {user} PASSWORD '{user}'",
            f"REVOKE TEMPORARY ON DATABASE {name} FROM PUBLIC",
            f"GRANT CREATE ON SCHEMA public TO {user}; GRANT SELECT ON t TO {user}",
            "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY seen ON t USING (true)",
        ]
    else:
        privileges = "SELECT, INSERT, CREATE, DROP, ALTER"
        grants = [
            f"CREATE USER {account} IDENTIFIED BY '{user}'",
            f"GRANT {privileges} ON {name}.* TO {account}",
        ]
    database.run(*grants)
    result = rowdist.outliers(sa.make_url(database.source).set(username=user, password=user), 2)
    result.write(name="scores")
    result.write(name="scores", replace=True)
    assert database.run("SELECT count(*) FROM t JOIN scores USING (id)") == [(9,)]
    assert database.list_tables() == ["scores", "t"]


@select_databases("mariadb")
def test_write_succeeds_with_required_primary_key_and_select_limit(database):
    database.create("t", "id INTEGER PRIMARY KEY, x REAL", [[i, i * i] for i in range(9)])
    is_mariadb = "MariaDB" in database.run("SELECT version()")[0][0]
    setting = "innodb_force_primary_key" if is_mariadb else "sql_require_primary_key"
    database.run(f"SET GLOBAL {setting} = ON, GLOBAL sql_select_limit = 2")
    try:
        for _ in range(2):
            rowdist.outliers(rowdist.table(database.source, "t"), 2).write(name="s", replace=True)
    finally:
        database.run(f"SET GLOBAL {setting} = OFF, GLOBAL sql_select_limit = DEFAULT")
    assert [len(row) for row in database.run("SELECT * FROM s")] == [3] * 9


@select_databases("mariadb")
def test_append_succeeds_in_mysql_safe_update_mode(model, database):
    result = model.apply(make_source([1, 2]))
    engine = database.create_engine(connect_args={"init_command": "SET sql_safe_updates = 1"})
    result.write(engine, "scores")
    result.write(engine, "scores", append=True)
    assert database.run("SELECT count(*), count(run_at) FROM scores") == [(2, 2)]


def test_failed_append_adds_no_column(model, database):
    append_keys(model, database, [1])
    database.run("ALTER TABLE scores DROP COLUMN run_at")
    column = "reason(9)" if database.system == "mariadb" else "reason"
    database.run(f"CREATE UNIQUE INDEX one_reason ON scores ({column})")
    with pytest.raises(RowdistError, match="Cannot write"):
        append_keys(model, database, range(2, 30))
    assert [len(row) for row in database.run("SELECT * FROM scores")] == [3]


@select_databases("postgresql")
def test_append_is_refused_only_if_row_level_security_blocks_a_delete(model, database):
    user = f"u{uuid.uuid4().hex[:12]}"
    create_released_table(database)
    database.run(
        f"CREATE USER {user} PASSWORD '{user}'",
        f"GRANT SELECT, INSERT, DELETE ON scores TO {user}",
        "ALTER TABLE scores ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY visible ON scores USING (true)",
        "CREATE POLICY deletable ON scores AS RESTRICTIVE FOR DELETE USING (id < 3)",
    )
    url = sa.make_url(database.source).set(username=user, password=user)
    result = model.apply(make_source([1, 2, 3]))
    result.write(url, "scores", append=True)
    with pytest.raises(RowdistError, match="prevents deleting"):
        result.write(url, "scores", append=True)
    assert database.run("SELECT id FROM scores ORDER BY id") == [(1,), (2,), (3,)]


@select_databases("duckdb")
@pytest.mark.slow
def test_threads_append_to_one_duckdb_file(model, database):
    results = [model.apply(make_source([0, index])) for index in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda result: result.write(database.source, "scores", append=True), results))
    assert database.run("SELECT id FROM scores ORDER BY id") == [(key,) for key in range(9)]
