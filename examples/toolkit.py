"""A toolkit that opens a database for each run, with its own prompt section and prefix."""

import sqlite3
from contextlib import closing, contextmanager

from lash_py import Agent, ToolCall, Toolkit
from lash_py.testing import ScriptedModel


@contextmanager
def database():
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as db:
        db.execute("CREATE TABLE stock AS SELECT 'bolt' AS item, 42 AS count")

        def count(item: str) -> int:
            """Count an item in stock."""
            query = "SELECT total(count) FROM stock WHERE item = ?"
            return int(db.execute(query, [item]).fetchone()[0])

        yield [count]
    print("closed the database")


stock = Toolkit("stock", lifespan=database, prefix="stock_", prompt="Item names are singular.")
model = ScriptedModel([ToolCall("1", "stock_count", {"item": "bolt"}), "There are 42 bolts."])
result = Agent(model, tools=[stock]).run_sync("How many bolts are there?")
print(result.calls[0].call.name, "->", result.calls[0].output.value)
print(result.text)
