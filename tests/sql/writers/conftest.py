"""Fixtures for the tests of the writers."""

import os

import pytest

import rowdist
from support.writers import make_frame


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.fixture(scope="module")
def model():
    return rowdist.outliers(make_frame(range(40))[["weight"]], 2)


@pytest.fixture(scope="module")
def flagging_model():
    return rowdist.outliers(make_frame(range(40))[["weight"]], 2, flag=0.1)
