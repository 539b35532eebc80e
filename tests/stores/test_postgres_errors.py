import socket
import sys
import traceback

import pytest

from lash_py import PostgresStore, StoreError


@pytest.mark.parametrize(
    ("dsn", "cause"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{port}/db", "refused"),
        ("host=127.0.0.1 port={port} password=a hunter2", "malformed"),
        ("postgresql://me:hunter2%zz@127.0.0.1:{port}/db", "malformed"),
        ("postgresql://me:a@hunter2@127.0.0.1:{port}/db", "malformed"),
        ("postgresql://127.0.0.1:hunter2/a@127.0.0.1:{port}/db", "malformed"),
    ],
)
def test_errors_name_the_cause_but_not_the_password(dsn, cause):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(StoreError, match=cause) as caught:
            PostgresStore(dsn.format(port=deaf.getsockname()[1]))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_without_psycopg_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ImportError, match=r"pip install .*\[postgres\]"):
        PostgresStore("unused")
