"""Call blocks in text: writing them, and reading them however a stream is split.

One scanner serves both the live stream and the whole reply, so the two cannot disagree. It decides
about a fence from the `_WINDOW` characters that start there, and holds back no more than that.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

from attrs import astuple, define

from lash_py import parse_json

_WINDOW = 400
_BARE = r'[^\s`~"{(;]+'  # Without `(` and `;`, so that SQL's `CALL tidy();` stays text.
_QUOTED = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_FENCE = r"(?P<fence>`{3,}+|~{3,}+)"
_CALL = re.compile(
    rf"{_FENCE}(?P<tag>[ \t]*+[^\s`]*+[ \t\r]*\n)?\s*"
    rf"CALL[ \t]+(?P<name>{_BARE}|{_QUOTED})[ \t\r]*(?=[\n{{`~])"
)
_UNDECIDED = re.compile(rf"``?|~~?|{_FENCE}[^\n]*+(\n\s*+(C|CA|CAL|CALL[^\n]*)?)?")
_CODE = re.compile(rf"{_FENCE}[^\n`]*\n")
_RUN = re.compile(r"`+|~+")
_PROSE = re.compile(r"[^`~\n]*\n?")
_SPACE = re.compile(r"\s*")
_ARGUMENTS = re.compile(r'[^`~"]*')
_STRING = re.compile(r'(?:[^"\\\n]+|\\[^\n])*')

Kind: TypeAlias = Literal["text", "name", "arguments", "end"]


def block(keyword: str, name: str, body: str, note: str = "") -> str:
    """Return a fenced block that nothing in `name` or `body` can close."""
    if not re.fullmatch(_BARE, name):
        name = json.dumps(name, ensure_ascii=False)
    content = f"{keyword} {name} {note}".rstrip() + (f"\n{body}" if body else "")
    fence = "`" * max(map(len, re.findall("``+", content)), default=2) + "`"
    return f"{fence}\n{content}\n{fence}"


def show(state: Any, piece: str) -> tuple[Any, str]:
    """Filter a stream down to its text, for `StartModel`."""
    scanner = Scanner(*state or ())
    text = "".join([text for _, kind, text in scanner.feed(piece) if kind == "text"])
    return astuple(scanner), text


@define
class Scanner:
    """Splits text into prose and call blocks.

    Attributes:
        mode: In `prose`, in an ordinary `code` block, in a `call` block, in a JSON `string` there,
            or in the `gap` of white space after one.
        fresh: The line so far is only indentation.
        fence: What opened the block.
        held: The end of the text so far, where its meaning depends on what follows.
    """

    mode: Literal["prose", "code", "call", "string", "gap"] = "prose"
    fresh: bool = True
    fence: str = ""
    held: str = ""

    def feed(self, piece: str, last: bool = False) -> Iterator[tuple[int, Kind, str]]:
        """Yield text, and each call's name, pieces of arguments and end, after their offsets."""
        text, at = self.held + piece, 0
        while at < len(text):
            kind, value, size = _MODES[self.mode](self, text, at, last)
            if size is None:
                break
            if value or kind in ("name", "end"):
                yield at, kind, value
            at += size
        self.held = text[at:]

    def _text(self, text: str, at: int, last: bool) -> "_Step":
        if plain := _match(_PROSE, text, at):
            self.fresh = plain.endswith("\n") or (self.fresh and plain.isspace())
            return "text", plain, len(plain)
        window = text[at : at + _WINDOW]
        at_end = len(window) < _WINDOW
        read = self._opening if self.mode == "prose" else self._closing
        if step := read(window, at_end and last, at_end and not last):
            return step
        self.fresh = False
        run = _match(_RUN, window)
        return "text", run, len(run)

    def _opening(self, window: str, cut: bool, more: bool) -> "_Step | None":
        call = _CALL.match(window)
        if cut and not call:  # The reply may stop anywhere in a call's first line.
            call = _CALL.match(window + "\n") or _CALL.match(window + " _\n")
        # A call may open in mid-line, as it does where a stream runs two passages together.
        if call and (call["tag"] or self.fresh):
            self.mode, self.fence, name = "call", call["fence"], call["name"]
            return "name", parse_json(name) if name[0] == '"' else name, call.end()
        if more and _UNDECIDED.fullmatch(window):
            return _WAIT
        if self.fresh and (code := _CODE.match(window)):
            self.mode, self.fence = "code", code["fence"]
            return "text", code[0], code.end()
        return None

    def _closing(self, window: str, cut: bool, more: bool) -> "_Step | None":
        line, newline, _ = window.partition("\n")
        run = _match(_RUN, line)
        if not self.fresh or line.rstrip() != run:
            return None
        if not newline:
            return _WAIT if more else None
        if run.startswith(self.fence):
            self.mode = "prose"
        return None

    def _call(self, text: str, at: int, last: bool) -> "_Step":
        if plain := _match(_ARGUMENTS, text, at):
            return "arguments", plain, len(plain)
        if text[at] == '"':
            self.mode = "string"
            return "arguments", '"', 1
        most = len(self.fence) + 3
        run = _match(_RUN, text[at : at + most])
        if len(run) < most and at + len(run) == len(text) and not last:
            return _WAIT
        if not run.startswith(self.fence):
            return "arguments", run, len(run)
        self.mode, self.fresh = "gap", True
        # Three more marks are the next block's fence, in a passage that follows at once.
        return "end", "", len(self.fence if len(run) == most else run)

    def _string(self, text: str, at: int, last: bool) -> "_Step":
        if plain := _match(_STRING, text, at):
            return "arguments", plain, len(plain)
        if text[at : at + 2] == "\\":
            return _WAIT
        self.mode = "call"  # Also at a line's end, so that a missing quote spoils only this call.
        return "arguments", text[at], 1

    def _gap(self, text: str, at: int, last: bool) -> "_Step":
        if not (space := _match(_SPACE, text, at)):
            self.mode = "prose"
        return "text", "", len(space)


_Step: TypeAlias = tuple[Kind, str, int | None]  # What was found, and how much text it took.
_WAIT: _Step = "text", "", None
_MODES = {
    "prose": Scanner._text,
    "code": Scanner._text,
    "call": Scanner._call,
    "string": Scanner._string,
    "gap": Scanner._gap,
}


def _match(pattern: re.Pattern[str], text: str, at: int = 0) -> str:
    found = pattern.match(text, at)
    assert found is not None
    return found[0]
