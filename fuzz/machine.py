"""Any run keeps the nine laws. The first byte picks the driver, and the rest spell the run."""

from random import Random

from lash_drivers import FencedDriver, StandardDriver, StructuredDriver
from lash_py.testing import fuzz_driver
from tests.drivers.test_driver_laws import SCHEMA, answering, fenced

DRIVERS = [
    (StandardDriver(), None),
    (StandardDriver(batch=False, empty_retries=1), None),
    (FencedDriver(), fenced),
    (StructuredDriver(SCHEMA), answering),
    (StructuredDriver(SCHEMA, FencedDriver()), lambda reply: fenced(answering(reply))),
]


def seeds():
    random = Random(0)
    return [
        bytes([number]) + b"\xff".join(random.randbytes(40) for _ in range(moves))
        for number in range(len(DRIVERS))
        for moves in (4, 8, 12, 16, 20, 24)
    ]


def check(data):
    driver, replies = DRIVERS[data[0] % len(DRIVERS) if data else 0]
    fuzz_driver(driver, data[1:], replies=replies)
