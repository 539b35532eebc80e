"""An inventory assistant that has to ask which apples are meant.

python examples/inventory.py                  a scripted model, over loopback HTTP
python examples/inventory.py provider:model   a real one
"""

import re
import sys
from contextlib import ExitStack

from _server import say, scripted_provider
from rich.console import Console

from lash_drivers import StandardDriver
from lash_py import (
    Agent,
    CallUpdated,
    PassageEnded,
    ReasoningDelta,
    Retrying,
    RunFailed,
    Settings,
    TextDelta,
    ToolContext,
    ToolOutput,
    TurnEnded,
    Withdrawn,
    tool,
)
from lash_transports import HttpModel

REQUEST, CLARIFICATION = "Add 3 apples and 6 bananas.", "The green apples, please."
# These keep a tiny local model from rambling. Some hosted ones refuse a temperature.
TINY = Settings(temperature=0, max_tokens=500, parallel_calls=False)


@tool
def add_stock(ctx: ToolContext[dict[str, int]], item: str, quantity: int) -> str | ToolOutput:
    """Add to the stock of an item.

    Args:
        item: The item's name, or part of it.
        quantity: How many to add.
    """
    stock = ctx.deps
    matches = [name for name in stock if item.lower() in name]
    if not matches:
        return ToolOutput(f"No item matches {item!r}. There are: {', '.join(stock)}.", "failure")
    if len(matches) > 1:
        return ToolOutput(f"It could be {' or '.join(matches)}.", "needs_clarification")
    stock[matches[0]] += quantity
    return f"There are now {stock[matches[0]]} {matches[0]}."


def converse(model, settings=None):
    stock = {"red apples": 10, "green apples": 4, "bananas": 12}
    driver = StandardDriver(batch=False)  # With one tool, a small model does better without it.
    agent = Agent(model, [add_stock], driver=driver, settings=settings, max_turns=5)
    screen.line("stock", ", ".join(f"{count} {name}" for name, count in stock.items()))
    history = ()
    for prompt in (REQUEST, CLARIFICATION):
        screen.line()
        screen.line("you", prompt, "bold")
        with agent.stream_sync(prompt, history=history, deps=stock) as run:
            for event in run:
                show(event)
        history = run.result.history
        if not any(record.status == "needs_clarification" for record in run.result.calls):
            break
    screen.line()
    screen.line("stock", ", ".join(f"{count} {name}" for name, count in stock.items()))


def show(event):
    match event:
        case ReasoningDelta(text):
            screen.write("thinking", text, "dim italic")
        case TextDelta(text):
            screen.write("assistant", text)
        case CallUpdated(call, "announced"):
            screen.line("call", f"{call.name} {call.arguments}", "cyan")
        case CallUpdated(_, "finished", record):
            colour = {"success": "green", "needs_clarification": "yellow"}.get(record.status, "red")
            screen.line("result", f"{record.status}: {record.output.value}", colour)
        case Withdrawn():
            screen.line("withdrawn", "That reply broke off.", "red")
        case Retrying(error, seconds=seconds):
            screen.line("retrying", f"in {seconds:.1f} s, after {error}", "red")
        case PassageEnded() | TurnEnded():
            screen.end()


def printable(text):
    """A model's text must not move the cursor, recolour the terminal or reverse what follows."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "?", text)


class Screen:
    """Labelled lines, written a piece at a time."""

    def __init__(self):
        self.console, self.label = Console(highlight=False), None

    def write(self, label, text, style=None):
        if label != self.label:
            self.end()
            self.console.out(f"{label:>9}  " if label else "", style="dim", end="")
            self.label = label
        self.console.out(printable(text).replace("\n", "\n" + " " * 11), style=style, end="")

    def end(self):
        if self.label is not None:
            self.console.out()
            self.label = None

    def line(self, label="", text="", style=None):
        self.end()
        self.write(label, text, style)
        self.end()


screen = Screen()


def script(messages):
    """What the stand-in for a model says."""
    replies = [
        say(
            thinking="Two items, so two calls, and they can run together.",
            calls=[
                ("c1", "add_stock", {"item": "apple", "quantity": 3}),
                ("c2", "add_stock", {"item": "banana", "quantity": 6}),
            ],
        ),
        say("I added the bananas. Did you mean red apples or green apples?"),
        say(
            thinking="The bananas are done. Only the apples are left.",
            calls=[("c3", "add_stock", {"item": "green apple", "quantity": 3})],
        ),
        say(f"Done. {messages[-1]['content']}"),
    ]
    return replies[sum(message["role"] == "assistant" for message in messages)]


def main(spec=None):
    sys.stdout.reconfigure(errors="replace")
    with ExitStack() as stack:
        if spec is None:
            url = stack.enter_context(scripted_provider(script, 0.03 * sys.stdout.isatty()))
            model = stack.enter_context(HttpModel("openai-chat", "scripted", base_url=url))
            title = "The model is scripted and answers over loopback HTTP; all else is real."
        else:
            model, title = spec, f"The model is {spec}."
        screen.line("", title, "bold")
        screen.line()
        converse(model, TINY if str(spec).startswith("llamacpp:") else None)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:2])
    except (ValueError, RunFailed) as error:
        sys.exit("error: " + " ".join(printable(str(error)).split()))
    except KeyboardInterrupt:
        sys.exit(130)
