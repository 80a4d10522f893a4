"""The registry matches the classes and the docs, and decouples saved files from Python names."""

import dataclasses
import pkgutil
import re

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.constraints.base import Constraint
from rowdist.serialization import registry
from rowdist_sql.features.categorical import CategoricalFeature
from support.paths import REPOSITORY_ROOT, SAVED_FIXTURES


@pytest.mark.parametrize("type_name", registry.RECORD_TYPES)
def test_registered_class_resolves_and_has_its_attributes(type_name):
    record_type = registry.RECORD_TYPES[type_name]
    record_class = pkgutil.resolve_name(record_type.class_path)
    # Saving looks a class up by its defining module, so the path must not be a re-export.
    assert record_type.class_path == f"{record_class.__module__}:{record_class.__qualname__}"
    fields = [field for field in dataclasses.fields(record_class) if field.init]
    required = {
        field.name
        for field in fields
        if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
    }
    attributes = set(record_type.attributes.values())
    assert required - {"provenance"} <= attributes <= {field.name for field in fields}
    assert record_type.renamed_attributes.keys() <= record_type.attributes.keys()
    if issubclass(record_class, Constraint):
        assert {"support", "violation_count"} <= attributes


def test_format_page_lists_every_record_type_and_key():
    page = (REPOSITORY_ROOT / "docs/format.md").read_text("utf-8")
    documented = [
        (type_name, re.findall(r"`(\w+)`", keys))
        for type_name, keys in re.findall(r"^\| `(\w+)` \|([^|]*)", page, re.MULTILINE)
    ]
    assert documented == [
        (type_name, list(record_type.attributes))
        for type_name, record_type in registry.RECORD_TYPES.items()
    ]


@pytest.fixture
def frame():
    return pd.DataFrame({"color": ["red", "green", "blue"] * 10, "size": range(30)})


@dataclasses.dataclass(frozen=True)
class RefactoredParseFormat:
    """`ParseFormat` after a move to another module and the renaming of `unit`."""

    convention: str
    unit_symbol: str
    max_year: int


def test_renamed_attribute_keeps_files_readable_and_keys_unchanged(frame, tmp_path, monkeypatch):
    original, resaved = tmp_path / "original", tmp_path / "resaved"
    prices = frame.assign(price=[f"${amount}.50" for amount in range(30)])
    prices.to_csv(tmp_path / "prices.csv", index=False)
    metric = rowdist.fit(tmp_path / "prices.csv")
    metric.save(original)
    expected_units = [column.parse_format.unit for column in metric.encoder.columns]
    assert "$" in expected_units
    refactored = registry.RECORD_TYPES["parse_format"]._replace(
        class_path=f"{__name__}:RefactoredParseFormat", renamed_attributes={"unit": "unit_symbol"}
    )

    with monkeypatch.context() as patch:
        patch.setitem(registry.RECORD_TYPES, "parse_format", refactored)
        loaded = rowdist.load(original)
        loaded.save(resaved)

    assert [column.parse_format.unit_symbol for column in loaded.encoder.columns] == expected_units
    assert rowdist.load(resaved).encoder.columns == metric.encoder.columns


@dataclasses.dataclass(frozen=True, eq=False)
class CustomFeature(CategoricalFeature):
    """A user's subclass, with a field that no saved file has."""

    label: str = ""


def test_user_subclass_leaves_all_files_readable(frame, tmp_path):
    assert CustomFeature in CategoricalFeature.__subclasses__()
    metric = rowdist.fit(frame)
    metric.save(tmp_path / "metric")
    np.testing.assert_array_equal(
        rowdist.load(tmp_path / "metric").pairwise(frame), metric.pairwise(frame)
    )
    feature_classes = set()
    for path in [tmp_path / "metric", *SAVED_FIXTURES.glob("*/*.rowdist")]:
        loaded = rowdist.load(path)
        feature_classes.update(map(type, getattr(loaded, "metric", loaded).encoder.features))
    assert CategoricalFeature in feature_classes
    assert CustomFeature not in feature_classes


def test_saving_user_subclass_raises_and_preserves_existing_file(frame, tmp_path):
    metric, path = rowdist.fit(frame), tmp_path / "metric"
    metric.save(path)
    original = path.read_bytes()
    color, *other_features = metric.encoder.features
    fields = {field.name: getattr(color, field.name) for field in dataclasses.fields(color)}
    features = [CustomFeature(**fields), *other_features]
    encoder = dataclasses.replace(metric.encoder, features=features)

    with pytest.raises(rowdist.RowdistError, match=r"CustomFeature cannot be saved.*RECORD_TYPES"):
        dataclasses.replace(metric, encoder=encoder).save(path)

    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == original
