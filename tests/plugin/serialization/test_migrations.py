"""Files of every released format load, and give the answers that their release recorded."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.serialization import archive, migrations, registry
from support.paths import SAVED_FIXTURES
from support.saved_answers import compute_answers


def read_answers(name):
    return json.loads((SAVED_FIXTURES / name).read_text("utf-8"))


def load_fixture(version, name):
    return rowdist.load(SAVED_FIXTURES / f"{version}/{name}.rowdist")


def assert_numbers_match(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in actual.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


def assert_answers_match(loaded, rows, expected):
    actual = compute_answers(loaded, rows)
    assert actual.pop("words") == expected.pop("words")
    assert_numbers_match(actual, expected)


def test_version_1_files_give_recorded_answers():
    expected = read_answers("1/answers.json")
    rows = pd.DataFrame(expected.pop("rows")).astype({"day": "datetime64[s]"})
    metric, outliers, clusters = (
        load_fixture(1, name) for name in ("metric", "outliers", "clusters")
    )
    actual = {
        "paper distances": metric.pairwise(rows),
        "distances": outliers.metric.pairwise(rows),
        "scores": outliers.score(rows),
        "labels": clusters.predict(rows),
        "stored scores": outliers.to_frame().head(3).to_numpy(),
        "stored sizes": clusters.describe()["size"],
    }
    assert_numbers_match(actual, expected)


@pytest.mark.parametrize("name", ["nearest", "sampled", "csv clusters", "condist"])
def test_version_1_variants_give_recorded_answers(name):
    answers = read_answers("1/more answers.json")
    loaded, rows, expected = load_fixture(1, name), pd.DataFrame(answers["rows"]), answers[name]
    if isinstance(loaded, rowdist.Outliers):
        # Later releases append counts to a reason, so only the cell that it names is compared.
        reasons = loaded.reasons(rows)
        expected_cells = [reason.split(";")[0] for reason in expected["words"]]
        assert [reason.split(";")[0] for reason in reasons] == expected_cells
        expected["words"] = reasons
    assert_answers_match(loaded, rows, expected)


@pytest.mark.parametrize("name", ["clusters", "paper"])
def test_version_2_files_give_recorded_answers(name):
    expected = read_answers("2/answers.json")[name]
    assert_answers_match(load_fixture(2, name), SAVED_FIXTURES / "2/rows.csv", expected)


@pytest.mark.parametrize("name", ["text", "applied", "shards", "segments"])
def test_version_2_variants_give_recorded_answers(name):
    expected = read_answers("2/more answers.json")[name]
    assert_answers_match(load_fixture(2, name), SAVED_FIXTURES / "2/more rows.csv", expected)


# For each file of findings: its answers, its new rows, and the number of findings that it stores.
FINDING_FIXTURES = {
    "mistakes": (read_answers("2/answers.json")["mistakes"], "2/rows.csv", 5),
    "formulas": (read_answers("2/more answers.json")["formulas"], "2/more rows.csv", 6),
    "years": (read_answers("2/years.json"), "2/years.csv", 1),
}


def parse_recorded_findings(answers):
    """Return the stored findings, followed by those that the release reported for the new rows."""
    findings = pd.read_csv(io.StringIO(answers["words"]), dtype={"value": str, "suggestion": str})
    return findings.assign(confidence=answers["confidence"])


@pytest.mark.parametrize("name", FINDING_FIXTURES)
def test_version_2_stored_findings_are_unchanged_and_have_unknown_check(name):
    answers, _, stored_count = FINDING_FIXTURES[name]
    actual = load_fixture(2, name).to_frame()
    assert set(actual.pop("check")) == {"unknown"}
    expected = parse_recorded_findings(answers)[:stored_count][actual.columns]
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, check_exact=True)


@pytest.mark.parametrize("name", ["formulas", "years"])
def test_version_2_model_still_reports_confident_findings_in_new_rows(name):
    answers, rows, stored_count = FINDING_FIXTURES[name]
    actual = load_fixture(2, name).apply(SAVED_FIXTURES / rows).to_frame()
    expected = parse_recorded_findings(answers)[stored_count:].query("confidence > 0.9")
    assert len(expected)
    assert set(zip(expected.column, expected.value.fillna(""), strict=True)) <= set(
        zip(actual.column, actual.value.fillna(""), strict=True)
    )


def test_version_2_stored_scores_keys_and_threshold_are_unchanged():
    _, content = archive.read_archive(SAVED_FIXTURES / "2/outliers.rowdist", max_version=2)
    loaded = load_fixture(2, "outliers")
    np.testing.assert_array_equal(loaded.scores, content.fields["scores"])
    assert (loaded.threshold, loaded.keys) == (content.fields["threshold"], content.fields["keys"])
    assert loaded.flags.tolist() == read_answers("2/answers.json")["outliers"]["stored"]


def test_version_2_threshold_flags_about_the_same_fraction_of_rescored_rows():
    loaded = load_fixture(2, "outliers")
    [shard] = loaded.outlier_model.reference.shards
    assert len(shard.rows) == len(loaded.scores)
    flags = loaded.score(shard.rows) > loaded.threshold
    assert flags.mean() == pytest.approx(loaded.flags.mean(), rel=0.25)
    recorded_scores = np.array(read_answers("2/answers.json")["outliers"]["scores"])
    new_flags = loaded.score(SAVED_FIXTURES / "2/rows.csv") > loaded.threshold
    assert np.count_nonzero(new_flags != (recorded_scores > loaded.threshold)) <= 1


def iter_records(value):
    if isinstance(value, archive.Record):
        yield value
        yield from iter_records(list(value.fields.values()))
    elif isinstance(value, list):
        for item in value:
            yield from iter_records(item)


def test_migrated_records_have_exactly_their_registered_keys():
    type_names = set()
    for path in SAVED_FIXTURES.glob("2/*.rowdist"):  # the newest released format
        version, content = archive.read_archive(path, registry.FORMAT_VERSION)
        content = migrations.migrate_content(content, version, registry.FORMAT_VERSION)
        for record in iter_records(content):
            type_names.add(record.type)
            assert record.fields.keys() == registry.RECORD_TYPES[record.type].attributes.keys()
    # Only parts of the error model are newer than the fixtures. Their own tests save and load them.
    new_packages = ("rowdist.constraints.", "rowdist.conditional.", "rowdist.error_detection.")
    for type_name in registry.RECORD_TYPES.keys() - type_names:
        assert registry.RECORD_TYPES[type_name].class_path.startswith(new_packages), type_name


@pytest.mark.parametrize(("description", "expected"), [("stored as text", True), ("", False)])
def test_version_2_column_description_sets_is_stored_as_text(description, expected):
    column = migrations.migrate_content(archive.Record("column", {"reading": description}), 2, 3)
    assert column.fields["is_stored_as_text"] is expected


@pytest.mark.slow
def test_migrated_file_can_be_saved_again(tmp_path):
    for path in SAVED_FIXTURES.glob("[12]/*.rowdist"):
        rowdist.load(path).save(tmp_path / "resaved")
        assert repr(rowdist.load(tmp_path / "resaved")) == repr(rowdist.load(path))
