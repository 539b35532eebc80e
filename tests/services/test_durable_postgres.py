"""`Agent(store=PostgresStore(...))` across processes."""

import pytest

from lash_py import PostgresStore
from tests.stores.durable import race_to_resume

pytestmark = pytest.mark.service


def test_eight_processes_race_to_resume_and_each_call_runs_once(empty_postgres, tmp_path):
    race_to_resume(PostgresStore, empty_postgres, tmp_path)
