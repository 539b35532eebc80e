"""Reading a docstring in the Google, NumPy or Sphinx style."""

import inspect
import re

# A heading, its underline or a field. Without one, the slow import of the parser is spared.
_SECTION = re.compile(r"^(\w[\w ]*:|-{3,}|:\w.*:.*)[ \t]*$", re.MULTILINE)


def read_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Return the prose that opens `docstring`, and what it says of each parameter or attribute."""
    text = inspect.cleandoc(docstring or "").strip()
    if not _SECTION.search(text):
        return text, {}
    import docstring_parser

    try:
        parsed = docstring_parser.parse(docstring or "")
    except Exception:  # Besides ParseError, odd text brings IndexError and the like.
        return text, {}
    notes = {
        name.strip(): " ".join(param.description.split())
        for param in parsed.params
        if param.description
        for name in param.arg_name.split(",")
    }
    return (parsed.description or "").strip(), notes
