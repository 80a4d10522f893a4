"""Free text is compared by the MinHash signatures of its character n-grams."""

import base64
import hashlib
import random
import string
import uuid

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, pairwise_distances

import rowdist
from rowdist.kernels.minhash import NGRAM_BUCKET_COUNT, compute_minhash_signatures
from rowdist.text.ngrams import compute_ngram_overlap, extract_ngrams
from rowdist_integrations.kmodes import KModes, KPrototypes
from rowdist_integrations.pyod import KNN
from rowdist_integrations.sklearn import NeighborGraph, PairDistance
from rowdist_sql.type_inference.semantic import profiling
from support.column_distances import compute_value_distance
from support.tables import make_people

SCRIPTS = {  # (letters, word length)
    "Latin": (string.ascii_lowercase, 6),
    "Cyrillic": ("".join(map(chr, range(0x430, 0x450))), 6),
    "Arabic": ("".join(map(chr, range(0x628, 0x63B))), 5),
    "Devanagari": ("".join(map(chr, [*range(0x915, 0x928), *range(0x93E, 0x943)])), 6),
    "Chinese": ("".join(map(chr, range(0x4E00, 0x5000))), 2),
    "Korean": ("".join(map(chr, range(0xAC00, 0xD000, 23))), 2),
}
RANDOM = random.Random(0)


def draw_string(letters, length):
    return "".join(RANDOM.choices(letters, k=length))


def draw_word():
    return draw_string(string.ascii_lowercase, RANDOM.randint(4, 9))


IDENTIFIER_GENERATORS = {
    "uuid": lambda i: str(uuid.UUID(int=RANDOM.getrandbits(128))),
    "hash": lambda i: hashlib.sha1(bytes(i)).hexdigest(),
    "short hash": lambda i: hashlib.sha1(bytes(i)).hexdigest()[:7],
    "base64": lambda i: base64.b64encode(RANDOM.randbytes(9)).decode(),
    "token": lambda i: "cus_" + draw_string(string.ascii_letters, 12),
    "lower case token": lambda i: draw_string(string.ascii_lowercase, 20),
    "booking": lambda i: draw_string(string.ascii_uppercase, 6),
    "plate": lambda i: f"AB{i % 90 + 10} {draw_string(string.ascii_uppercase, 3)}",
    "numbered": lambda i: f"Customer no. {i}",
    "numbered in Cyrillic": lambda i: f"Заказ-{i}",
    "numbered address": lambda i: f"user{i}@{RANDOM.choice(['one', 'two', 'six'])}.example",
    "link": lambda i: f"https://files.example/{uuid.UUID(int=RANDOM.getrandbits(128))}",
}
TEXT_GENERATORS = {
    "surname": lambda i: draw_word().title(),
    "capitals": lambda i: draw_word().upper(),
    "run together": lambda i: draw_word().title() + draw_word().title() + draw_word().title(),
    "few streets": lambda i: f"{i} {RANDOM.choice(['Oak', 'Elm', 'Mill', 'Park'])} Street",
    "long address": lambda i: (
        f"{i} {draw_word()} St, Apt {i % 7}, Dover, DE {draw_string('0123456789', 5)}"
    ),
    "mail": lambda i: f"{draw_word()}.{draw_word()}{i % 50}@mail.example",
}


def inject_typo(text):
    return text[0] + text[2] + text[2:]


@pytest.fixture(scope="module")
def typo_tables():
    """Return training rows, and query rows that include unseen texts and typos."""
    frame = make_people(400)
    frame["town"] = np.resize([draw_word() for _ in range(150)], 400)
    frame.loc[:2, "country"] = ["Frnace", "Germny", "FRANCE"]
    frame.loc[3:6, ["name", "town", "country"]] = None
    frame.loc[7:8, "name"] = ["", frame["name"][9].upper()]
    new_rows = make_people(12, seed=1).assign(town=frame["town"][10:22].map(inject_typo).to_numpy())
    new_rows["country"] = ["Frence", "Franse", "Frence", "germany", "Peru", "Chile"] * 2
    new_rows.loc[:3, "name"] = frame["name"][10:14].map(inject_typo).to_numpy()
    return frame, pd.concat([frame[:40], new_rows], ignore_index=True)


@pytest.mark.parametrize("script", SCRIPTS)
def test_name_with_typo_is_nearest_to_its_original_in_any_script(script):
    frame = make_people(500, *SCRIPTS[script])[["name", "country"]]
    copies = frame[:40].assign(name=frame["name"][:40].map(inject_typo))
    combined = pd.concat([frame, copies], ignore_index=True)
    pairs = rowdist.neighbors(combined).closest(40)[["row", "neighbor_row"]].to_numpy()
    assert sorted(np.sort(pairs).tolist()) == [[i, 500 + i] for i in range(40)]
    neighbor_indices = rowdist.fit(frame).neighbors(frame, 1, copies)[1]
    assert neighbor_indices.ravel().tolist() == list(range(40))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("Anna Maria Berg", "ANNA MARIA BERG"),
        ("Anna Maria Berg", " Anna  Maria\tBerg "),
        ("Anna Maria Berg", "Anna-Maria Berg."),
        ("Anna Maria Berg", "AnnaMaria Berg"),
        ("Jürgen Groß", "JURGEN GROSS"),
        ("Пётр Ильин", "ПЕТР ИЛЬИН"),
        ("Tokyo 5", "".join(chr(ord(letter) + 0xFEE0) for letter in "Tokyo5")),
    ],
)
def test_case_whitespace_and_accents_add_little_distance(a, b):
    metric = rowdist.fit(make_people(200))
    unrelated_distance = compute_value_distance(metric, "name", a, "Otto Klum")
    assert 0 < compute_value_distance(metric, "name", a, b) < 0.03 * unrelated_distance


def test_sharing_a_rare_word_is_closer_than_sharing_a_common_word():
    frame = make_people(600)[["name"]]
    frame.loc[:299, "name"] = "martin " + frame["name"].str[7:]
    frame.loc[596:, "name"] = ["martin kowals", "martin dupuys", "zygfry kowals", "zygfry dupuys"]
    metric = rowdist.fit(frame)
    rare_distance = compute_value_distance(metric, "name", "zygfry kowals", "zygfry dupuys")
    common_distance = compute_value_distance(metric, "name", "martin kowals", "martin dupuys")
    assert rare_distance < 0.85 * common_distance


@pytest.mark.parametrize("case", [*IDENTIFIER_GENERATORS, *TEXT_GENERATORS])
def test_free_text_is_used_and_identifiers_are_left_out(case):
    cells = [(IDENTIFIER_GENERATORS | TEXT_GENERATORS)[case](i) for i in range(300)]
    metric = rowdist.fit(pd.DataFrame({"x": cells, "y": np.arange(300) % 7}))
    if case in IDENTIFIER_GENERATORS:
        assert metric.left_out == {"x": "identifier"}
    else:
        assert "compared by spelling" in metric.summary()["kind"]["x"]


def test_categorical_option_published_methods_and_id_names_disable_text_distance():
    frame = make_people(100)
    column_types = rowdist.fit(frame, categorical="name").summary()["kind"]
    assert column_types["name"].startswith("categorical (100)")
    assert list(rowdist.fit(frame, "gower").left_out) == ["name", "street"]
    renamed_frame = frame.rename(columns={"name": "user_id"})
    assert rowdist.fit(renamed_frame).left_out == {"user_id": "identifier"}


def test_oversized_text_column_is_left_out_unless_selected(monkeypatch):
    monkeypatch.setattr(profiling, "MAX_TEXT_COUNT", 99)
    with pytest.warns(rowdist.RowdistWarning, match=r"\(too much text\). Name it among the col"):
        assert rowdist.fit(make_people(100)).names == ["country", "income"]
    assert "by spelling" in rowdist.fit(make_people(100), columns="name").summary()["kind"]["name"]


def test_string_distances_satisfy_metric_axioms_in_each_column(typo_tables):
    frame, rows = typo_tables
    for name in ("name", "town", "country"):
        distances = rowdist.fit(frame, columns=name).pairwise(rows).astype(float)
        codes = pd.factorize(rows[name])[0]
        np.testing.assert_array_equal(distances == 0, codes[:, None] == codes)
        np.testing.assert_array_equal(distances, distances.T)
        assert (distances[:, None] <= distances[:, :, None] + distances + 1e-5).all()


def test_string_distances_are_invariant_to_batching_saving_and_shuffling(typo_tables, tmp_path):
    frame, rows = typo_tables
    metric = rowdist.fit(frame)
    expected = metric.pairwise(rows)
    for a, b in [(40, 41), (40, 42), (41, 0), (43, 2), (44, 45), (40, 10), (3, 7), (20, 47)]:
        for i, j in (a, b), (b, a):
            assert metric.pairwise(rows[i : i + 1], rows[j : j + 1]) == expected[i, j]
            assert metric.explain(rows.iloc[i], rows.iloc[j]).sum() == pytest.approx(expected[i, j])
    metric.save(tmp_path / "metric")
    np.testing.assert_array_equal(rowdist.load(tmp_path / "metric").pairwise(rows), expected)
    shuffled = frame.sample(frac=1, random_state=0).iloc[:, ::-1]
    np.testing.assert_array_equal(rowdist.fit(shuffled).pairwise(rows), expected)


def test_neighbor_search_and_integrations_match_pairwise(typo_tables):
    frame, rows = typo_tables
    metric = rowdist.fit(frame)
    expected = metric.pairwise(rows, frame)
    np.testing.assert_array_equal(metric.neighbors(frame, 5, rows)[0], np.sort(expected)[:, :5])
    scores = KNN(n_neighbors=3, metric=metric).fit(frame).decision_function(rows)
    np.testing.assert_allclose(scores, np.sort(expected)[:, 2])
    graph = NeighborGraph(4, metric=metric).fit(frame).transform(rows).tocoo()
    np.testing.assert_allclose(graph.data, expected[graph.row, graph.col])
    pair_distance = PairDistance(metric)
    distances = pairwise_distances(pair_distance.encode(rows), metric=pair_distance)
    np.testing.assert_allclose(distances, metric.pairwise(rows), rtol=1e-5)


@pytest.mark.slow
def test_name_column_changes_neither_clusters_nor_top_outliers(orders, tmp_path):
    with_names = orders.assign(buyer=make_people(len(orders))["name"])
    expected_labels = rowdist.cluster(orders, 4).labels
    assert adjusted_rand_score(expected_labels, rowdist.cluster(with_names, 4).labels) == 1
    for estimator_type, columns in (
        (KModes, ["channel", "delivery"]),
        (KPrototypes, ["channel", "age"]),
    ):
        estimator = estimator_type(3, n_init=1).fit(with_names[[*columns, "buyer"]])
        assert set(estimator.describe()["buyer"]) <= set(with_names["buyer"])
    result = rowdist.outliers(with_names)
    top_indices = np.argsort(-rowdist.outliers(orders).scores)[:3]
    assert set(top_indices) == set(np.argsort(-result.scores)[:3])
    new_rows = with_names[:50].assign(buyer=make_people(50, seed=1)["name"])
    result.save(tmp_path / "outliers")
    applied = rowdist.load(tmp_path / "outliers").apply(new_rows)
    np.testing.assert_allclose(applied.scores, result.score(new_rows))
    assert "buyer" not in repr(applied)
    assert set(applied.explain([0]).query("column == 'buyer'")["value"]) == {new_rows["buyer"][0]}


def extract_reference_ngrams(text):
    text = f" {text} "
    return {text[i : i + size] for size in (1, 2, 3) for i in range(len(text) - size + 1)}


def test_ngram_overlap_and_minhash_match_set_arithmetic():
    texts = [draw_string("abcdefgh", 12) for _ in range(300)]
    texts += [text[: 2 + i % 10] + draw_string("abcdefgh", 4) for i, text in enumerate(texts)]
    ngram_sets = [extract_reference_ngrams(text) for text in texts]
    a, b = np.arange(300), np.arange(300, 600)  # texts[b[i]] starts with a prefix of texts[a[i]]
    shared_counts = np.array(
        [len(ngram_sets[i] & ngram_sets[j]) for i, j in zip(a, b, strict=True)]
    )
    sizes = np.array([len(ngrams) for ngrams in ngram_sets])
    uniform_weights = np.ones(NGRAM_BUCKET_COUNT, np.float32)

    overlap, cosine = compute_ngram_overlap(texts, a, b, uniform_weights)
    assert np.mean(overlap == shared_counts) > 0.95  # allows for hash collisions
    np.testing.assert_allclose(cosine, shared_counts / np.sqrt(sizes[a] * sizes[b]), atol=0.06)

    signatures = compute_minhash_signatures(*extract_ngrams(texts), uniform_weights, 29)
    jaccard = shared_counts / (sizes[a] + sizes[b] - shared_counts)
    # Different n-grams also agree if their signature values collide.
    collision_probability = 1 / len(np.unique(signatures))
    assert collision_probability < 0.1
    expected_agreement = jaccard + (1 - jaccard) * collision_probability
    errors = np.mean(signatures[:, a] == signatures[:, b], axis=0) - expected_agreement
    assert abs(errors.mean()) < 0.03
    assert errors.std() < 0.09
