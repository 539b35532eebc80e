"""The fuzz targets' properties hold on their seeds. This needs no atheris."""

import pytest

from fuzz import TARGETS, snapshot
from fuzz.common import parsed
from lash_py import FormatError, Machine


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


def test_a_snapshot_that_waits_for_an_effect_never_issued_is_refused():
    snapshots = [parsed(seed[1:]) for seed in snapshot.seeds() if seed.startswith(b"0")]
    waiting = [each for each in snapshots if "id" in each["phase"]]
    assert waiting
    for each in waiting:
        each["phase"]["id"] = "\ude00"
        with pytest.raises(FormatError, match="damaged"):
            Machine.restore(snapshot.CONFIGS[0], each)
