"""A run's requests are encoded incrementally, and each begins with the bytes of the last."""

from hypothesis import HealthCheck, given, settings

from lash_py import Message, ModelRequest
from lash_py._values._history import Log
from lash_transports import Quirks, UnsupportedError, codec
from tests.transports.histories import histories
from tests.transports.wires import MODELS, WIRES

STRICT = Quirks(id_length=9, late_system=False, user_after_tool=False, trailing_assistant=False)
CODECS = [*(codec(wire, MODELS[wire]) for wire in WIRES), codec("openai-chat", "m", quirks=STRICT)]
MARK = b',"cache_control":{"type":"ephemeral"}'


def encoded(own, messages):
    try:
        return own.encode(ModelRequest(system="S", messages=messages)).body
    except UnsupportedError:
        return None


@settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(histories())
def test_incremental_bytes_are_those_from_scratch_and_prefixes_hold(history):
    log = Log([Message("user", "Hi"), *history])
    for own in CODECS:
        whole = encoded(own, list(log.items)).replace(MARK, b"")
        for size in range(1, len(log.items) + 1):
            body = encoded(own, log.view(size))
            assert body == encoded(own, log.items[:size])
            following = [message.role for message in log.items[size : size + 1]]
            if body and following != ["tool"] and b"Continue." not in body[-80:]:
                assert whole.startswith(body.replace(MARK, b"").rstrip(b"]}"))


class Counted(list):
    """A run's messages, counting how many are read."""

    reads = 0

    def __getitem__(self, index):
        self.reads += len(found := super().__getitem__(index))
        return found


def test_each_message_is_read_once_however_many_requests_hold_it():
    log = Log()
    log.items = Counted()
    for number in range(50):
        log.items += [Message("assistant", "Yes?"), Message("user", str(number))]
        encoded(CODECS[0], log.view())
    assert log.items.reads == 100
