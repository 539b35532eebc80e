"""The fuzz targets' properties hold on their seeds. This needs no atheris."""

import pytest

from fuzz import TARGETS, snapshot
from fuzz.common import parsed


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds(name):
    target = TARGETS[name]
    for seed in [*target.seeds(), b""]:
        target.check(seed)


def test_there_is_a_snapshot_from_every_phase():
    phases = {parsed(seed[1:])["phase"]["$type"] for seed in snapshot.seeds()}
    assert phases == {
        "Idle",
        "Consulting",
        "Asking",
        "Overflowed",
        "BackingOff",
        "Working",
        "Finished",
    }
