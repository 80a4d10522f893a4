"""No message, repr or traceback contains the password of a database URL."""

import socket
import traceback
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
import sqlalchemy as sa

import rowdist
from rowdist import RowdistError
from rowdist.cli import main
from support.servers import SERVERS, select_databases

pytestmark = pytest.mark.minimum_versions


@pytest.fixture
def closed_port():
    """Yield a loopback port that this process has bound, and that refuses connections."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


def capture_traceback(call):
    """Return the traceback of the single-line RowdistError that `call` must raise."""
    with pytest.raises(RowdistError) as error_info:
        call()
    assert "\n" not in str(error_info.value)
    return "".join(traceback.format_exception(error_info.value))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:{0}@127.0.0.1:{1}/shop",
        "postgresql://me@127.0.0.1:{1}/shop?password={0}",
        "mysql://me:{0}@127.0.0.1:{1}/shop",
        "mysql://me:x@{0}@127.0.0.1:{1}/shop",
        "postgresql:/me:{0}@127.0.0.1:{1}/shop",
        "unheard://me:{0}@127.0.0.1:{1}/shop",
        "host=127.0.0.1 port={1} password={0}",
    ],
)
def test_connection_error_contains_no_password(url, closed_port):
    secret = uuid.uuid4().hex
    url = url.format(secret, closed_port)
    assert secret not in capture_traceback(lambda: rowdist.table(url, "orders"))


@select_databases(*SERVERS)
def test_server_errors_and_repr_contain_no_password(database):
    database.create("orders", "n INTEGER", [[1]])
    table, secret = rowdist.table(database.source), sa.make_url(database.source).password
    assert secret not in repr(table) + repr(table.provenance)
    assert secret not in capture_traceback(lambda: rowdist.table(database.source, "lost"))
    assert secret not in capture_traceback(
        lambda: rowdist.table(database.source.replace(secret, secret + "x"))
    )


@pytest.mark.parametrize("secret", ["hunter2", "hun/ter2", "hun ter2", "hun'ter@2"])
@pytest.mark.parametrize(
    "command_line",
    [
        "URL",
        "outliers t.csv URL",
        "outliers t.csv --top URL",
        "outliers t.csv --database out.sqlite --into URL",
        "outliers t.csv --weight URL",
        "report t.csv --output URL",
        *(
            f"outliers t.csv --{option} URL"
            for option in "save output against metric key table method encoding".split()  # noqa: SIM905
        ),
    ],
)
@pytest.mark.slow
def test_url_passed_as_another_argument_is_redacted(
    command_line, secret, closed_port, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("a\n1\n2\n")
    url = f"postgresql://me:{secret}@127.0.0.1:{closed_port}/shop"
    with suppress(SystemExit):
        assert main([argument.replace("URL", url) for argument in command_line.split()]) == 1
    output = "".join(capsys.readouterr())
    assert output.startswith("rowdist: ")
    assert "hun" not in output
    assert "ter" not in output.replace("outliers", "").replace("cluster", "")


@pytest.mark.parametrize("text", ["me:hunter2@127.0.0.1:{}/shop", "odbc:///?connect=PWD%3Dhunter2"])
def test_password_without_url_scheme_or_in_odbc_string_is_redacted(text, closed_port, capsys):
    with pytest.raises(SystemExit):
        main([text.format(closed_port)])
    assert "hunter" not in capsys.readouterr().err


def test_traceback_contains_no_password(orders, closed_port):
    # The password is reversed here because a traceback quotes source lines.
    url = "postgresql://me:{}@127.0.0.1:{}/shop".format("retnuh"[::-1], closed_port)
    for call in (
        rowdist.load,
        rowdist.fit(orders).save,
        lambda value: rowdist.fit(orders, exclude=value),
    ):
        with pytest.raises(RowdistError) as error_info:
            call(url)
        assert "hunter" not in "".join(traceback.format_exception(error_info.value))
