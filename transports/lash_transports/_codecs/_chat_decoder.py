"""OpenAI Chat Completions, with what compatible servers add to it: replies."""

from typing import Any

from lash_py import Attachment, Opaque, Usage

from ._decoder import Draft, Ended, Stop, WireDecoder
from ._json import Object, arguments_text, count, from_base64, obj, objects
from ._transcript import from_url

_STOPS: dict[str, Stop] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "blocked",
    "sensitive": "blocked",
    "malformed_function_call": "malformed",
}
_FAILURES = ("error", "abort", "network_error", "insufficient_system_resource")
_NOTES = ("annotations", "executed_tools")
_DETAIL_TEXT = {"reasoning.text": "text", "reasoning.summary": "summary"}
_AUDIO_TYPES = {b"RIFF": "wav", b"ID3": "mpeg", b"fLaC": "flac", b"OggS": "ogg"}


class ChatDecoder(WireDecoder):
    """A whole message is read as a stream of one delta."""

    def _start(self) -> None:
        self._text: Draft | None = None
        self._thought: Draft | None = None
        self._details: list[tuple[Object, list[str]]] = []
        self._by_index: dict[object, Draft] = {}
        self._named_again: Draft | None = None
        self._audio = bytearray()
        self._refused = False

    def _response(self, body: Object) -> None:
        self._event(body)
        if any(isinstance(each.get("message"), dict) for each in objects(body.get("choices"))):
            self._finish(self._stop or "end")
        elif body.get("object") == "error":
            raise self._reported(body)

    def _event(self, event: Object) -> None:
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            if delta := choice.get("delta"):
                text, draft = delta.get("content"), self._text
                if draft and len(delta) == 1 and type(text) is str:  # Most of any stream.
                    self._write(draft, text)
                else:
                    self._delta(delta, streamed=True)
            elif not self._drafts and (message := choice.get("message")):
                self._delta(message, streamed=False)
            if choice.get("error"):
                raise self._reported(choice)
            if (reason := choice.get("finish_reason")) and not event.get("error"):
                self._stopped(str(reason).rpartition(" ")[2].lower())
                self._counts = obj(obj(event.get("x_groq")).get("usage")) or self._counts
        if event.get("error"):
            raise self._reported(event)
        if "usage" in event:
            self._counts = obj(event["usage"]) or self._counts

    def _stopped(self, reason: str) -> None:
        if reason in _FAILURES:
            raise self._reported({"message": f"the reply broke off with the reason {reason!r}"})
        self._finish(_STOPS.get(reason) or self._stop or "end")

    def _done(self) -> None:
        self._finish(self._stop or "end")
        raise Ended

    def _finish(self, stop: Stop) -> None:
        self._stop = "blocked" if self._refused else stop
        self._end_thought()
        self._text = None
        if audio := bytes(self._audio):
            self._audio.clear()
            kinds = [kind for magic, kind in _AUDIO_TYPES.items() if audio.startswith(magic)]
            self._add(Attachment(f"audio/{kinds[0] if kinds else 'pcm'}", audio))
        super()._finish(self._stop)

    def _delta(self, delta: Object, streamed: bool) -> None:
        field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if shown := isinstance(thought := delta.get(field), str) and thought:
            self._think(shown).data["field"] = field
        if details := delta.get("reasoning_details"):
            for detail in objects(details):
                self._detail(detail, streamed, shown=bool(shown))
        if extra := delta.get("extra_content"):
            self._think("").data["fields"] = {"extra_content": self._kept(extra)}
        if content := delta.get("content"):
            self._content(content)
        if refusal := delta.get("refusal"):
            self._refused = True
            self._content(refusal)
        if audio := delta.get("audio"):
            self._content(audio.get("transcript") or "")
            self._audio += from_base64(self._kept(audio.get("data") or ""))
        if images := delta.get("images"):
            for image in objects(images):
                if url := obj(image.get("image_url")).get("url"):
                    self._add(from_url(self._kept(url), "image/png"))
        for kind in _NOTES:
            if notes := delta.get(kind):
                self._add(self._note(kind, notes))
        if pieces := delta.get("tool_calls"):
            for piece in pieces:
                self._call(piece, streamed)

    def _content(self, content: Any) -> None:
        if isinstance(content, list):
            for block in objects(content):
                if block.get("type") == "text":
                    self._content(block.get("text") or "")
                elif block.get("type") == "thinking":
                    thought = block.get("thinking")
                    if not isinstance(thought, str):
                        thought = "".join(each.get("text") or "" for each in objects(thought))
                    self._think(thought).data["field"] = "content"
                else:
                    self._add(Opaque(self._kept(block)))
        elif content:
            if self._text is None:
                self._end_thought()
                self._text = self._open("text")
            self._write(self._text, content)

    def _think(self, text: str) -> Draft:
        self._thought = self._thought or self._open("reasoning")
        self._write(self._thought, text)
        return self._thought

    def _detail(self, detail: Object, streamed: bool, shown: bool) -> None:
        """Take one of OpenRouter's `reasoning_details`, which stream in fragments."""
        key = _DETAIL_TEXT.get(str(detail.get("type")), "")
        text = detail.get(key) or ""
        self._think("" if shown else text)
        last, texts = self._details[-1] if self._details else ({}, [])
        same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if streamed and key and same and not last.get("signature"):
            last |= {name: self._kept(v) for name, v in detail.items() if v and not last.get(name)}
            texts.append(self._kept(text) if shown else text)
        else:
            self._details.append((dict(self._kept(detail)), [text]))

    def _end_thought(self) -> None:
        if self._thought is None:
            return
        for detail, texts in self._details:
            if len(texts) > 1:
                detail[_DETAIL_TEXT[detail["type"]]] = "".join(texts)
            self._thought.data.setdefault("details", []).append(detail)
        self._end(self._thought)
        self._thought, self._details = None, []

    def _call(self, piece: Object, streamed: bool) -> None:
        function = piece.get("function") or {}
        call_id, name, index = piece.get("id"), function.get("name"), piece.get("index")
        text = arguments_text(function.get("arguments"))
        call = self._continued(index, call_id, name) if streamed else None
        if call is None or self._is_another(call, call_id, name, text):
            self._end_thought()
            self._end(self._text)
            self._text = None
            # Calls may arrive interleaved, so the last is over only if its arguments are whole.
            if self._calls and not self._calls[-1].done and self._calls[-1].is_whole_call():
                self._end(self._calls[-1])
            before, call = call, self._open_call(call_id, name)
            if before and not name:
                call.id, call.name = before.id, before.name
        elif call.done:
            if text.strip():
                raise self._bad("a call's arguments went on after their end")
            return
        elif name and call.name and not call.chunks and self._wire.names.own(name) != call.name:
            call.name, name = "", self._wire.names.sent(call.name) + name
        self._by_index[index] = call
        self._identify(call, call_id, name)
        if extra := piece.get("extra_content"):
            call.data["extra_content"] = self._kept(extra)
        self._write(call, text)

    def _continued(self, index: object, call_id: object, name: object) -> Draft | None:
        """Return the call that a piece seems to belong to. Indexes may be missing or wrong."""
        call = self._by_index.get(index)
        if name or not self._calls or (call and call_id in (None, "", call.id)):
            return call
        if call_id:
            return next((each for each in reversed(self._calls) if each.id == call_id), call)
        return self._calls[-1] if index is None or None in self._by_index else None

    def _is_another(self, call: Draft, call_id: object, name: object, text: str) -> bool:
        """Whether a piece with `call`'s index begins a new call, as some servers reuse indexes."""
        if name and call.name:
            if call_id and call.id and call_id != call.id:
                return True
            if self._wire.names.own(str(name)) != call.name:
                return bool(call.chunks)
            self._named_again = call
        # Some servers repeat the name in each piece, so that alone does not tell.
        return self._named_again is call and text.startswith("{") and call.is_whole_call()

    def _usage(self, counts: Object) -> Usage:
        cached = obj(counts.get("prompt_tokens_details")).get("cached_tokens")
        cached = cached or counts.get("prompt_cache_hit_tokens") or counts.get("num_cached_tokens")
        reasoning = obj(counts.get("completion_tokens_details")).get("reasoning_tokens")
        return Usage(
            count(counts.get("prompt_tokens")),
            count(counts.get("completion_tokens")),
            cached_tokens=count(cached),
            reasoning_tokens=count(reasoning),
        )
