"""Seeded tables for the tests, and readers of a source's typed cells and keys."""

import itertools

import numpy as np
import pandas as pd


def make_random_table(seed, row_count=None):
    """Return correlated columns of random types, with NULLs, ties and duplicate rows."""
    rng = np.random.default_rng(seed)
    row_count = row_count or int(rng.integers(5, 200))
    latent_group, columns = rng.integers(0, 4, row_count), {}
    for i in range(rng.integers(1, 8)):
        cells = latent_group * rng.integers(0, 3) + rng.integers(0, rng.integers(1, 9), row_count)
        candidates = [
            pd.Series(cells).map("v{}".format),
            pd.Series(cells + rng.normal(size=row_count)).round(2) + 0.0,
            pd.Series(np.where(rng.random(row_count) < 0.9, 0, cells**3)),
            pd.Series(pd.Categorical(cells, range(20), ordered=True)),
            pd.Series(cells % 2 == 0, dtype="boolean"),
        ]
        column = candidates[rng.integers(len(candidates))]
        columns[f"c{i}"] = column.mask(rng.random(row_count) < rng.choice([0, 0.15]))
    return pd.DataFrame(columns)


def append_unseen_rows(frame):
    """Append copies of the first six rows, with unseen, extreme and missing values."""
    appended = frame.head(6).copy()
    for name, column in appended.items():
        if column.dtype.kind in "if":
            appended[name] = np.resize([np.nan, -50.5, 1e12, 0.25, np.inf, np.nan], len(appended))
        elif column.map(type).eq(str).any():
            unseen_texts = np.array(["new", "newer", None, "new", "v1"], object)
            appended[name] = np.resize(unseen_texts, len(appended))
    return pd.concat([frame, appended], ignore_index=True)


def make_independent_table():
    """Return a full factorial design, whose columns are exactly independent."""
    return pd.DataFrame(itertools.product("ab", "xyz", "pqrs", [1, 2, 3]), columns=list("ABCD"))


def make_clustered_table(cluster_count=3, row_count=300, seed=0):
    """Return well-separated clusters in four columns plus a noise column, and their labels."""
    rng = np.random.default_rng(seed)
    true_labels = np.arange(row_count) % cluster_count
    angle = 2 * np.pi * true_labels / cluster_count
    frame = pd.DataFrame(
        {
            "kind": [f"k{label}" for label in true_labels],
            "place": [f"p{label}{rng.integers(2)}" for label in true_labels],
            "x": 3 * cluster_count * np.cos(angle) + rng.normal(size=row_count),
            "y": 3 * cluster_count * np.sin(angle) + rng.normal(size=row_count),
            "noise": rng.choice(["n0", "n1"], row_count),
        }
    )
    return frame, true_labels


def make_high_cardinality_table(row_count=6000, seed=0):
    """Return a table whose "code" column has enough values to need an infrequent bin."""
    rng = np.random.default_rng(seed)
    code = rng.integers(0, 1500, row_count)
    return pd.DataFrame(
        {"code": [f"c{c}" for c in code], "half": (code % 2).astype(str), "x": rng.normal(code % 2)}
    )


def get_snapshot(source):
    """Return the typed table of a source whose rows are copied, and so outlive the snapshot."""
    with source.open_snapshot() as table:
        return table.infer_types(table.fields)


def read_typed_cells(source):
    """Map each column name to its inferred type and its parsed values."""
    with source.open_snapshot() as table:
        fields = table.infer_types(table.fields).fields
        expressions = [
            field.text_sql if field.type in ("text", "boolean") else field.number_sql
            for field in fields.values()
        ]
        return {
            name: (field.type.replace("timestamp", "date"), column.to_pylist())
            for (name, field), column in zip(
                fields.items(), table.select_expressions(expressions), strict=True
            )
        }


def read_keys(source):
    """Map each key column's name to its values."""
    with source.open_snapshot() as table:
        return {
            name: table.select_expressions([key])[0].to_pylist() for name, key in table.key.items()
        }


def make_ledger(row_count, seed=0):
    """Return a chronological table with a column of each semantic type."""
    rng = np.random.default_rng(seed)
    minutes = np.sort(rng.integers(200, size=row_count) * 1440 + rng.integers(480, 1080, row_count))
    booked = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min"))
    vendor = rng.zipf(1.5, row_count) % 500
    paid = booked + pd.to_timedelta(rng.integers(1, 9, row_count), "D")
    return pd.DataFrame(
        {
            "entry": 52_000 + np.arange(row_count),
            "booked": booked,
            "paid": paid.mask(vendor % 7 == 3),
            "called": rng.integers(24, size=row_count) * 100 + rng.integers(60, size=row_count),
            "vendor": [f"v{n}" for n in vendor],
            "zip": 10_000 + vendor % 40 * 1371,
            "amount": rng.lognormal(3 + vendor % 3, 1).round(2),
            "weight": np.where(
                rng.random(row_count) < 0.1, -9999, rng.normal(50, 5, row_count).round(1)
            ),
            "urgent": rng.integers(2, size=row_count),
            "fee": [
                f"{fee:.2f}" if i % 90 else f"x{i}"
                for i, fee in enumerate(rng.normal(9, 1, row_count))
            ],
        }
    )


def make_sales(row_count=3000, seed=0):
    """Return an error-free table with functional dependencies, a formula and date intervals."""
    rng = np.random.default_rng(seed)
    towns = "Ashford Bexley Corby Dover Epsom Frome Goole Hythe Ilkley Jarrow Kendal Leek".split()  # noqa: SIM905
    items = "kettle toaster blender heater lantern doormat cushion teapot".split()  # noqa: SIM905
    town, item = rng.integers(len(towns), size=row_count), rng.integers(len(items), size=row_count)
    price = np.array([24.5, 31.99, 58.25, 112.0, 9.75, 14.2, 7.5, 19.99])[item]
    quantity = rng.integers(1, 13, row_count)
    sold = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(360, size=row_count), "D")
    status = rng.choice(["delivered", "cancelled"], row_count, p=[0.8, 0.2])
    sent = pd.Series(sold + pd.to_timedelta(rng.integers(1, 6, row_count), "D"))
    return pd.DataFrame(
        {
            "town": np.take(towns, town),
            "region": np.take(["north", "south", "east", "west"], town % 4),
            "item": np.take(items, item),
            "price": price,
            "quantity": quantity,
            "total": (price * quantity).round(2),
            "weight": rng.lognormal(item / 2, 0.1).round(2),
            "sold": sold,
            "sent": sent.where(status == "delivered"),
            "status": status,
            "fee": np.where(status == "delivered", 2.0 + town % 4, np.nan),
            "shelf": [f"{'ABCD'[n % 4]}-{n}" for n in rng.integers(100, 400, row_count)],
        }
    )


def make_people(row_count, letters="abcdefghijklmnopqrstuvwxyz", word_length=6, seed=0):
    """Return distinct people, whose names and streets are random words from `letters`."""
    rng = np.random.default_rng(seed)

    def draw_words():
        words = ["".join(rng.choice(list(letters), word_length)) for _ in range(row_count)]
        return pd.Series(words)

    names = draw_words() + " " + draw_words()
    house_numbers = pd.Series(rng.integers(1, 99, row_count)).astype(str)
    return pd.DataFrame(
        {
            "name": names,
            "street": house_numbers + " " + draw_words() + " Road",
            "country": rng.choice(["France", "Germany"], row_count),
            "income": rng.normal(40_000, 9000, row_count).round(),
        }
    )
