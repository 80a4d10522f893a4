"""A result's notes record how its batch was read, and which columns drifted."""

import pandas as pd
import pytest

import rowdist
from support.tables import make_sales

COLUMNS = ["town", "region", "weight"]
TASKS = {
    "outliers": rowdist.outliers,
    "mistakes": rowdist.mistakes,
    "cluster": lambda data, metric: rowdist.cluster(data, 2, metric=metric, starts=1),
    "neighbors": rowdist.neighbors,
}


@pytest.mark.parametrize("task_name", TASKS)
def test_notes_include_reader_warnings_once(tmp_path, task_name):
    frame, task, path = make_sales(200)[COLUMNS], TASKS[task_name], tmp_path / "batch.csv"
    metric = rowdist.fit(frame)
    path.write_text(frame.to_csv(index=False) * 2)
    expected = "Repeated header rows left out of 'batch.csv': 1."
    with pytest.warns(rowdist.RowdistWarning, match=expected):
        result = task(path, metric=metric)
    assert result.notes.count(expected) == 1
    if task_name != "neighbors":
        with pytest.warns(rowdist.RowdistWarning, match=expected):
            assert result.apply(path).notes.count(expected) == 1
        assert expected not in result.apply(frame).notes


@pytest.mark.parametrize(
    ("dates", "null_column"),
    [(["sold", "sent"], "sold"), (["sold", "sent"], "sent"), (["sold"], "sold")],
)
def test_drift_note_names_null_date_column(dates, null_column):
    frame = make_sales(600).dropna(subset="sent")[[*COLUMNS, *dates]]
    model = rowdist.outliers(frame)
    with pytest.warns(rowdist.RowdistWarning, match="differ from the fit"):
        result = model.apply(frame.assign(**{null_column: pd.NaT}))
    assert result.notes == [
        f"These rows differ from the fit: {null_column} is missing in 100% (was 0%)."
    ]
