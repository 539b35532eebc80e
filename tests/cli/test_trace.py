"""`lash trace` and `lash replay`."""

import threading
from html.parser import HTMLParser
from pathlib import Path

import pytest

from lash_py import (
    Agent,
    Attachment,
    ModelError,
    ModelReply,
    Reasoning,
    Recorder,
    TextDelta,
    ToolCall,
    Usage,
    tool,
)
from lash_py.testing import ScriptedModel
from tests.cli.browser import browser

MARKUP = '"></pre></title><script>document.title="ran"</script><img src="x.png" id="injected">'


def record(script, tools=(), prompt="Go.", **options):
    model = ScriptedModel(script, name=options.get("name"))
    agent = Agent(model, tools, observe=[Recorder("run.jsonl")], backoff=0.001, **options)
    return agent.run_sync(prompt, check=False)


def record_busy():
    together = threading.Barrier(2, timeout=30)

    def look(item: str):
        together.wait()
        return f"twelve {item}"

    calls = [ToolCall("", "look", {"item": item}) for item in ("bolts", "nuts")]
    script = [
        [TextDelta("broken off"), ModelError("overloaded", True, kind="server")],
        ModelReply([Reasoning("I should look."), *calls], usage=Usage(1200, 34)),
        ToolCall("", "pay"),
        "All done.",
    ]
    pay = tool(lambda: "paid", name="pay", approval=True)
    record(script, [look, pay], approve=lambda call, ctx: True)


def record_markup():
    media = [Attachment(MARKUP, b"x", name=MARKUP), Attachment("image/png", url=MARKUP)]
    echo = tool(lambda text: [text, *media, Attachment("image/png", b"x", name=text)], name="echo")
    calls = [ToolCall(MARKUP, "echo", {"text": MARKUP}), ToolCall("", MARKUP, MARKUP)]
    script = [ModelError(MARKUP, True, kind=MARKUP), [Reasoning(MARKUP), *calls], MARKUP]
    record(script, [echo], MARKUP, name=MARKUP, system=MARKUP)


class Parsed(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path("run.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + "\n"


def test_the_page_tells_all_that_happened(lash):
    record_busy()
    assert lash("trace", "run.jsonl", "--json").json == {
        "output": "run.html",
        "runs": 1,
        "turns": 3,
    }
    page = Parsed()
    told = ["Turn 3", "broken off", "overloaded", "Wait to retry", "I should look.", "twelve nuts"]
    for text in (*told, '"item": "bolts"', "1,200 in · 34 out", "All done.", "answered"):
        assert text in page.text
    bars = {(a["class"], a["y"]) for tag, a in page.tags if tag == "rect"}
    assert {kind for kind, _ in bars} == {"model", "bad", "wait", "tool", "approval"}
    assert {("tool", "14"), ("tool", "28")} <= bars  # Calls that overlap have a lane each.


def test_content_stays_text(lash):
    record_markup()
    assert lash("trace", "run.jsonl", "-o", "run.html").status == 0
    page = Parsed()
    assert page.text.count(MARKUP) > 10
    for tag, attributes in page.tags:
        assert tag != "script" and attributes.get("id") != "injected"
        assert attributes.get("src", "data:image/png;").startswith("data:image/png;")
        assert attributes.get("href", "#").startswith("#")


def test_a_crashed_run_shows_what_was_open(lash):
    record(["One two three"])
    lines = Path("run.jsonl").read_text().splitlines(keepends=True)
    Path("run.jsonl").write_text("".join(lines[:4]) + lines[4][:20])
    lash("trace", "run.jsonl")
    assert "unfinished" in Parsed().text and "One two" in Parsed().text


def test_the_recording_is_never_overwritten(lash):
    record(["Hi."])
    before = Path("run.jsonl").read_bytes()
    assert lash("trace", "run.jsonl", "-o", "./run.jsonl").status == 2
    assert Path("run.jsonl").read_bytes() == before


def test_replay_exits_by_what_it_finds(lash):
    record_busy()
    assert lash("replay", "run.jsonl") == (0, "Same outputs in 1 run: answered\n", "")
    assert lash("replay", "run.jsonl", "--json").json["runs"][0]["text"] == "All done."
    Path("mine.py").write_text("import lash_drivers\ndriver = lash_drivers.StandardDriver(False)")
    for driver in ("fenced", "mine.py"):
        changed = lash("replay", "run.jsonl", "--driver", driver)
        assert changed.status == 1 and "CallModel.system\n  recorded: " in changed.out


@pytest.mark.parametrize("command", ["replay", "trace"])
def test_an_unreadable_file_is_one_line(lash, command):
    Path("other.json").write_text('[{"role": "user"}]')
    for name, cause in (("other.json", "not begin a recording"), ("gone", "No such file")):
        status, out, err = lash(command, name)
        assert (status, out, err.count("\n")) == (2, "", 1) and cause in err


@pytest.fixture(scope="module")
def page():
    with browser() as page:
        yield page


@pytest.mark.service
def test_in_chromium_nothing_runs_or_loads(lash, page, tmp_path):
    record_markup()
    lash("trace", "run.jsonl")
    page.open(tmp_path / "run.html")
    page.js("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.js("document.title") == "run.jsonl"
    assert MARKUP in page.js("document.body.innerText")
    urls = [each["request"]["url"] for each in page.seen("Network.requestWillBeSent")]
    assert [url for url in urls if not url.startswith("data:")] == [page.js("location.href")]
    assert page.seen("Log.entryAdded") == []
    # The policy would stop a script even if one got in.
    page.js("document.body.append(Object.assign(document.createElement('script'), {text: 'x=1'}))")
    assert page.js("typeof x") == "undefined"


@pytest.mark.service
def test_in_chromium_it_follows_the_colour_scheme_and_fits_a_phone(lash, page, tmp_path):
    record_busy()
    lash("trace", "run.jsonl")
    colours = set()
    for scheme, width in (("light", 1100), ("dark", 380)):
        page.open(tmp_path / "run.html", width, scheme=scheme)
        colours.add(page.js("getComputedStyle(document.body).backgroundColor"))
        assert page.js("document.documentElement.scrollWidth") <= width
    assert len(colours) == 2


@pytest.mark.service
def test_in_chromium_a_thousand_turns_can_be_searched_for_trouble(lash, page, tmp_path):
    script = [ToolCall("", "gone" if turn == 777 else "step") for turn in range(1, 1000)]
    record([*script, "Done."], [tool(lambda: "ok", name="step")], max_turns=1000)
    lash("trace", "run.jsonl")
    page.open(tmp_path / "run.html")
    shown = "[...document.querySelectorAll('.turn')].filter(turn => turn.checkVisibility())"
    assert page.js(f"{shown}.length") == 1000
    page.js("document.querySelector('#trouble').click()")
    assert page.js(f"{shown}.map(turn => turn.querySelector('a').textContent)") == ["Turn 777"]
    page.js("document.querySelector('#trouble').click()")
    page.js("[...document.querySelectorAll('nav a')].find(a => a.text == '500').click()")
    page.js("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert page.js("document.querySelector(':target a').textContent") == "Turn 500"
    assert 0 < page.js("document.querySelector(':target').getBoundingClientRect().top") < 800
