import json
import threading
from contextlib import nullcontext, suppress

import attrs
import pytest

from lash_py import Conflict, Message, SqliteStore, Stored, StoreError, from_json, to_json
from lash_py.testing import check_store


class Bare:
    """A correct store, in steps that a subclass can get wrong."""

    def __init__(self):
        self.lock = threading.RLock()
        self.rows = {}

    def key(self, conversation):
        return conversation

    def pack(self, value):
        return json.dumps(to_json(value) if isinstance(value, Message) else value)

    def unpack(self, text):
        return json.loads(text)

    def check(self, version, expected):
        if version != expected:
            raise Conflict

    def row(self, conversation):
        return self.rows.get(self.key(conversation), (0, [], "null"))

    def load(self, conversation):
        with self.lock:
            version, messages, state = self.row(conversation)
        return Stored(version, [from_json(json.loads(m)) for m in messages], self.unpack(state))

    def commit(self, conversation, expected, new, state):
        with self.lock:
            version, messages, _ = self.row(conversation)
            self.check(version, expected)
            row = (version + 1, [*messages, *map(self.pack, new)], self.pack(state))
            self.rows[self.key(conversation)] = row
        return version + 1


class Full(Bare):
    def list(self):
        return list(self.rows)

    def delete(self, conversation):
        self.rows.pop(self.key(conversation), None)


def test_correct_stores_pass():
    check_store(Bare)
    check_store(Full())


def test_a_used_database_is_left_as_it_was_and_only_a_made_store_is_closed(tmp_path):
    with SqliteStore(tmp_path / "db") as store:
        store.commit("mine", 0, [], {})
        check_store(store)
        assert store.list() == ["mine"]
    made = SqliteStore(":memory:")
    check_store(lambda: made)
    with pytest.raises(StoreError, match="closed"):
        made.list()


def raises_the_wrong_error(self, version, expected):
    if version != expected:
        raise StoreError("stale")


def merges_states(self, id, version, new, state):
    return Full.commit(self, id, version, new, {**(self.load(id).state or {}), **state})


def drops_stamps(self, value):
    return Full.pack(self, attrs.evolve(value, stamp=None) if isinstance(value, Message) else value)


def drops_records(self, value):
    form = json.loads(Full.pack(self, value))
    for part in form.get("parts", ()):
        part.pop("record", None)
    return json.dumps(form)


def writes_before_checking(self, id, expected, new, state):
    version, messages, old = self.row(id)
    if version != expected:
        self.rows[id] = (version, [*messages, *map(self.pack, new)], old)
    return Full.commit(self, id, expected, new, state)


def writes_messages_first(self, id, expected, new, state):
    with self.lock:
        version, messages, old = self.row(id)
        self.check(version, expected)
        self.rows[id] = (version, [*messages, *map(self.pack, new)], old)
        return Full.commit(self, id, expected, [], state)


def caches_states(self, text):
    return vars(self).setdefault("cache", {}).setdefault(text, json.loads(text))


def keeps_the_callers_state(self, value):
    return Full.pack(self, value) if isinstance(value, Message) else value


def keeps_messages(self, id):
    self.rows[id] = (0, self.row(id)[1], "null")


def in_thread():
    return threading.current_thread() is not threading.main_thread()


class Unlocked(Full):
    """Checks, then writes. The barrier makes sure that the race is lost."""

    def __init__(self):
        super().__init__()
        self.lock, self.together = nullcontext(), threading.Barrier(8)

    def check(self, version, expected):
        super().check(version, expected)
        if in_thread():
            with suppress(threading.BrokenBarrierError):
                self.together.wait(10)


class TornLoad(Full):
    """Reads the version, and then the rest. The event makes sure that a commit comes between."""

    def __init__(self):
        super().__init__()
        self.reading, self.committed = threading.Event(), threading.Event()

    def load(self, id):
        version = self.row(id)[0]
        if in_thread():
            self.reading.set()
            self.committed.wait(10)
        return super().load(id)._replace(version=version)

    def commit(self, id, expected, new, state):
        if "version" in state:
            self.reading.wait(10)
        version = super().commit(id, expected, new, state)
        if "version" in state:
            self.committed.set()
        return version


def bug(**methods):
    return type("Buggy", (Full,), methods)


BUGS = [
    ("empty", bug(unpack=lambda self, text: json.loads(text) or {})),
    ("appends", bug(commit=lambda *args: Full.commit(*args) - 1)),
    ("appends", bug(commit=merges_states)),
    ("appends", bug(commit=lambda self, id, v, new, s: Full.commit(self, id, v, set(new), s))),
    ("conflicts", bug(check=lambda *_: None)),
    ("conflicts", bug(check=lambda self, v, e: Full.check(self, v, min(v, e)))),
    ("conflicts", bug(check=raises_the_wrong_error)),
    ("conflicts", bug(commit=writes_before_checking)),
    ("exact", bug(pack=drops_stamps)),
    ("exact", bug(pack=drops_records)),
    ("exact", bug(pack=lambda *args: json.dumps(json.loads(Full.pack(*args)), sort_keys=True))),
    ("exact", bug(pack=lambda *args: Full.pack(*args).replace("\\u0000 \\\\", " \\\\"))),
    ("exact", bug(pack=lambda *args: Full.pack(*args).replace("1.0,", "1,"))),
    ("exact", bug(pack=lambda *args: Full.pack(*args)[:65535])),
    ("isolated", bug(key=lambda self, id: id.lower())),
    ("isolated", bug(key=lambda self, id: id[:255])),
    ("isolated", bug(key=lambda self, id: id.partition("\0")[0])),
    ("isolated", bug(key=lambda self, id: id.encode(errors="replace"))),
    ("unaliased", bug(unpack=caches_states)),
    (
        "unaliased",
        bug(pack=keeps_the_callers_state, unpack=lambda _, s: None if s == "null" else s),
    ),
    ("atomic", bug(commit=writes_messages_first)),
    ("atomic", TornLoad),
    ("races", Unlocked),
    ("lists", bug(list=lambda self: [ascii(id) for id in self.rows])),
    ("deletes", bug(delete=keeps_messages)),
    ("deletes", bug(delete=lambda self, id: self.rows.clear())),
]


@pytest.mark.parametrize(("rule", "store"), BUGS)
def test_a_planted_bug_is_caught_and_its_rule_named(rule, store):
    with pytest.raises(AssertionError, match=f"breaks the rule '{rule}'"):
        check_store(store)
