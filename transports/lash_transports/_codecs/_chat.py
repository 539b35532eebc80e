"""OpenAI Chat Completions, which many other servers speak too: requests."""

from typing import Any

from lash_py import Attachment, Part, Reasoning, Settings, ToolCall, ToolSpec

from ._chat_decoder import ChatDecoder
from ._json import Object, given, to_base64
from ._quirks import FOREIGN_SIGNATURE
from ._transcript import Content, Result, as_url, joined, media_type, plain_text
from ._wire import Wire, object_schema, only_text, valid_arguments

_MAX_TOOLS = 128
_AUDIO_FORMATS = {"mpeg": "mp3", "x-wav": "wav", "wave": "wav"}


class Chat(Wire):
    """The `openai-chat` codec."""

    name = "openai-chat"
    endpoint = "/chat/completions"
    decoder_class = ChatDecoder
    max_calls = 128
    id_pattern = r"[!-~]{1,40}"
    hosted = {"web_search": None}  # noqa: RUF012
    sdk_arguments = """
        model messages stream stream_options tools tool_choice parallel_tool_calls temperature
        top_p max_tokens max_completion_tokens stop seed reasoning_effort response_format
        web_search_options"""

    def fields(self, system: str, tools: tuple[ToolSpec, ...], settings: Settings) -> Object:
        """Return the body without the history."""
        if len(tools) > _MAX_TOOLS:
            raise self._refusal(f"{len(tools)} tools", f"the most is {_MAX_TOOLS}")
        body = given(
            model=self.model,
            stream=self.stream or None,
            stream_options={"include_usage": True}
            if self.stream and self.quirks.stream_usage
            else {},
            temperature=settings.temperature,
            top_p=settings.top_p,
            max_completion_tokens=settings.max_tokens,
            stop=settings.stop,
            seed=settings.seed,
            tools=[*map(self._tool, tools), *self._hosted(settings)],
            messages=system and self.system(system),
        )
        if "tools" in body:
            choice: Any = settings.tool_choice
            if choice not in (None, "auto", "none", "required"):
                choice = {"type": "function", "function": {"name": self.names.sent(choice)}}
            body |= given(tool_choice=choice, parallel_tool_calls=settings.parallel_calls)
        if isinstance(reasoning := self._reasoning(settings), int):
            body["reasoning"] = {"max_tokens": reasoning}
        elif reasoning and self.quirks.reasoning_style == "effort":
            body["reasoning_effort"] = reasoning
        elif reasoning:
            body["reasoning"] = {"effort": reasoning}
        if form := settings.response_format:
            schema = {
                "name": self.names.sent(form.name),
                "schema": form.schema,
                "strict": form.strict,
            }
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if "web_search" in settings.hosted_tools:
            body["web_search_options"] = {}
        return body

    def _tool(self, tool: ToolSpec) -> Object:
        function = given(name=self.names.sent(tool.name), description=tool.description)
        return {"type": "function", "function": function | {"parameters": object_schema(tool)}}

    def fits(self, item: Attachment) -> bool:
        """Whether the attachment can be sent as media. Only images and video can be URLs."""
        by_url = media_type(item).startswith(("image/", "video/"))
        return super().fits(item) and (by_url or not item.url)

    def fits_result(self, item: Attachment) -> bool:
        """A tool message holds text only."""
        return False

    def user(self, content: Content) -> list[Object]:
        """Spell a user's message."""
        return [{"role": "user", "content": only_text(content) or list(map(_block, content))}]

    def reply(self, parts: tuple[Part, ...], resumed: bool) -> list[Object]:
        """Spell a reply. Reasoning goes back in the field that it came in."""
        message: Object = {"role": "assistant", "content": None}
        texts, calls, thoughts = [], [], []
        for part in parts:
            data = self.own(part) or {}
            if isinstance(part, ToolCall):
                name, arguments = self.names.sent(part.name), valid_arguments(part.arguments)
                function = {"name": name, "arguments": arguments}
                calls.append({"id": part.id, "type": "function", "function": function, **data})
            elif isinstance(part, Reasoning):
                message |= data.get("fields", {})
                if details := data.get("details"):
                    message["reasoning_details"] = [*message.get("reasoning_details", ()), *details]
                elif (field := data.get("field")) == "content":
                    thinking = [{"type": "text", "text": part.text}]
                    thoughts.append({"type": "thinking", "thinking": thinking})
                elif field:
                    message[field] = message.get(field, "") + part.text
            elif text := plain_text(part):
                texts.append(text)
        if not (texts or calls):
            return []
        if thoughts:
            message["content"] = [*thoughts, *map(_block, texts)]
        elif texts:
            message["content"] = "\n\n".join(texts)
        if calls:
            message["tool_calls"] = calls
            if self.quirks.reasoning_field:
                message.setdefault(self.quirks.reasoning_field, "")
            if self.quirks.signed_calls and "extra_content" not in calls[0] | message:
                for call in calls:
                    signature = {"google": {"thought_signature": FOREIGN_SIGNATURE}}
                    call.setdefault("extra_content", signature)
        return [message]

    def results(self, results: list[Result]) -> list[Object]:
        """Spell the results of one reply."""
        return [
            {"role": "tool", "tool_call_id": result.call.id, "content": joined(result.content)}
            for result in results
        ]


def _block(item: str | Attachment) -> Object:
    if isinstance(item, str):
        return {"type": "text", "text": item}
    kind, _, subtype = media_type(item).partition("/")
    if kind in ("image", "video"):
        return {"type": f"{kind}_url", f"{kind}_url": {"url": as_url(item)}}
    if kind == "audio":
        audio = {
            "data": to_base64(item.data or b""),
            "format": _AUDIO_FORMATS.get(subtype, subtype),
        }
        return {"type": "input_audio", "input_audio": audio}
    file = {"filename": item.name or f"file.{subtype}", "file_data": as_url(item)}
    return {"type": "file", "file": file}
