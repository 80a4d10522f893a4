"""Keys are stored exactly and join back to the source, or the write is refused."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pytest

import rowdist
from rowdist import RowdistError
from support.servers import SERVERS, select_databases
from support.writers import append_keys, create_released_table, make_csv_source, make_source

KEYS = {
    "BIGINT": [2**62, 2**62 + 1],
    "VARCHAR(9)": ["007", "7"],
    "UUID": [uuid.uuid5(uuid.NAMESPACE_OID, word) for word in "ab"],
    "DATE": ["2024-01-05", "2024-01-06"],
    "TIMESTAMP": ["2024-01-05T10:00:00", "2024-01-05 11:00:00"],
    "DECIMAL(18, 0)": [10**17 + 1, 10**17 + 2],
    "DECIMAL(9, 2)": [0.1, 19.99],
}


SYSTEM_SPECIFIC_KEYS = {
    "postgresql": {"TIMESTAMPTZ": ["2024-01-05 10:00+02", "2024-01-05 10:00Z"], "BYTEA": "ab"},
    "mariadb": {"VARCHAR(9) COLLATE utf8mb4_unicode_ci": "aé", "BINARY(4)": "ab"},
}


@pytest.mark.slow
def test_keys_join_back_without_casts(database):
    is_mysql = database.system == "mariadb" and "Maria" not in str(database.run("SELECT version()"))
    for i, (key_type, keys) in enumerate(
        (KEYS | SYSTEM_SPECIFIC_KEYS.get(database.system, {})).items()
    ):
        if is_mysql and key_type == "UUID":  # MySQL has no UUID type
            continue
        database.create(f"t{i}", f"k {key_type} PRIMARY KEY", [[key] for key in keys])
        table = rowdist.table(database.source, f"t{i}")
        rowdist.neighbors(table, 1, metric=rowdist.fit(table, categorical="k")).write(
            name=f"out{i}"
        )
        joins = f"out{i} AS o JOIN t{i} AS a ON a.k = o.k JOIN t{i} AS b ON b.k = o.neighbor_k"
        assert database.run(f"SELECT count(*) FROM {joins} WHERE a.k <> b.k") == [(2,)], key_type


def test_integer_key_named_score_does_not_round_scores(database):
    database.create("t", "score INTEGER PRIMARY KEY, x REAL", [[i, i**1.5] for i in range(9)])
    result = rowdist.outliers(rowdist.table(database.source), 2)
    result.write(name="scores")
    stored_scores = database.run("SELECT score FROM scores ORDER BY score_key")
    np.testing.assert_allclose(np.ravel(stored_scores), result.scores, rtol=1e-6)


@pytest.mark.parametrize(
    ("key_type", "stored_key", "finer_key"),
    [
        ("BIGINT", 1, 1.4),
        ("BIGINT", 1, "001"),
        ("DECIMAL(9, 1)", 1.5, Decimal("1.54")),
        ("DOUBLE PRECISION", 2**60, 2**60 + 1),
        ("DATE", "2024-01-05", dt.datetime(2024, 1, 5, 10)),
        ("TIMESTAMP(0)", "2024-01-05 10:00:00", dt.datetime(2024, 1, 5, 10, 0, 0, 250)),
        ("VARCHAR(3)", "abc", "abcd"),
        ("VARCHAR(3)", "abc", "abc "),
    ],
)
@pytest.mark.slow
def test_finer_key_is_stored_exactly_or_refused(model, database, key_type, stored_key, finer_key):
    create_released_table(database, key_type, stored_key)
    [stored_row] = database.run("SELECT id, score FROM scores")
    try:
        append_keys(model, database, [finer_key])
        message, expected_keys = "", [str(finer_key)]
    except RowdistError as error:
        message, expected_keys = str(error), []
    assert expected_keys or "cannot hold these keys exactly" in message
    rows = database.run("SELECT id, score FROM scores ORDER BY score")
    assert rows[0] == stored_row
    assert [str(key) for key, _ in rows[1:]] == expected_keys


@pytest.mark.parametrize(
    ("key_type", "stored_key", "equal_key"),
    [
        ("BIGINT", 7, 7.0),
        ("BIGINT", 7, "7"),
        ("VARCHAR(9)", "7", 7),
        ("DECIMAL(9, 2)", 1.5, 1.5),
        ("DATE", "2024-01-05", "2024-01-05"),
        ("DATE", "2024-01-05", dt.date(2024, 1, 5)),
    ],
)
def test_equal_key_of_another_type_replaces_row(model, database, key_type, stored_key, equal_key):
    create_released_table(database, key_type, stored_key)
    append_keys(model, database, [equal_key])
    assert database.run("SELECT count(*) FROM scores WHERE score <> -9") == [(1,)]
    assert database.run("SELECT count(*) FROM scores") == [(1,)]


@pytest.mark.slow
def test_keys_of_each_type_can_be_appended_twice(model, database):
    timestamp = dt.datetime(2024, 1, 5, 10, 0, 0, 250)
    keys = [
        timestamp,
        timestamp.replace(tzinfo=dt.UTC),
        timestamp.time(),
        0.1,
        b"\0a",
        True,
        "é😀 ",
    ]
    for index, key in enumerate(keys):
        for _ in range(2):
            append_keys(model, database, [key], f"t{index}")
        assert database.run(f"SELECT count(*) FROM t{index}") == [(1,)], key


def test_neighbor_keys_are_not_rounded(model, database):
    rowdist.neighbors(make_source([1, 2]), 1, metric=model.metric).write(database.source, "near")
    result = rowdist.neighbors(make_source([3.0, 4.5]), 1, of=3, metric=model.metric)
    if database.system == "sqlite":  # whose INTEGER columns also hold fractions
        result.write(database.source, "near", append=True)
        assert database.run("SELECT neighbor_id FROM near WHERE id = 3") == [(4.5,)]
        return
    with pytest.raises(RowdistError, match=r"'neighbor_id'.*cannot hold"):
        result.write(database.source, "near", append=True)


@select_databases(*SERVERS)
def test_source_key_widened_after_first_append_is_refused(model, database):
    database.create("t", "id DECIMAL(9, 1) PRIMARY KEY, weight REAL", [[1.5, 2]])
    for _ in range(2):
        model.apply(rowdist.table(database.source, "t")).write(name="scores", append=True)
    database.run("DROP TABLE t")
    database.create("t", "id DECIMAL(9, 2) PRIMARY KEY, weight REAL", [[1.54, 2]])
    with pytest.raises(RowdistError, match="cannot hold"):
        model.apply(rowdist.table(database.source, "t")).write(name="scores", append=True)


def test_collation_that_merges_keys_is_refused(model, database):
    collation = "utf8mb4_general_ci" if database.system == "mariadb" else "nocase"
    if database.system == "postgresql":
        options = "provider = icu, locale = 'und-u-ks-level2', deterministic = false"
        database.run(f"CREATE COLLATION nocase ({options})")
    create_released_table(database, f"VARCHAR(9) COLLATE {collation}", "a")
    for keys in (["A"], ["b", "B"]):
        with pytest.raises(RowdistError, match="collation"):
            append_keys(model, database, keys)
    append_keys(model, database, ["a", "b"])
    assert database.run("SELECT id FROM scores ORDER BY id") == [("a",), ("b",)]


@pytest.mark.parametrize(
    ("fitted_keys", "batches", "expected"),
    [
        (range(20), [[], ["1", "2"], [], ["3"]], [1, 2, 3]),
        ([f"{n:04}" for n in range(20)], [["1000"], ["0999"]], ["0999", "1000"]),
    ],
)
@pytest.mark.slow
def test_csv_keys_take_type_of_fit(database, fitted_keys, batches, expected):
    rowdist.outliers(make_csv_source(fitted_keys, "history.csv"), 2).save("model")
    for keys in batches:
        result = rowdist.load("model").apply(make_csv_source(keys))
        result.write(database.source, "scores", append=True)
    assert database.run("SELECT id FROM scores ORDER BY id") == [(key,) for key in expected]


def test_empty_first_frame_does_not_fix_numeric_key(model, database):
    for keys in ([], ["a"]):
        append_keys(model, database, keys)
    assert database.run("SELECT id FROM scores") == [("a",)]
