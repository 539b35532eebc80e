"""Documents in the prompt and behind `get_context`."""

import codecs

import pytest

from lash_py import Agent, Attachment, Document, Documents, ToolCall
from lash_py.testing import ScriptedModel

TEXT = "Café “menu”\nSoup: 5 €\n"


def ask(documents, *titles):
    calls = [ToolCall("", "get_context", {"title": title}) for title in titles]
    model = ScriptedModel([calls, "Done."] if calls else ["Done."])
    result = Agent(model, [documents], system="Be brief.").run_sync("Go")
    return model.requests[0], [record.output for record in result.calls]


def read(path, data):
    path.write_bytes(data)
    return ask(Documents([Document("File", path=path)]), "File")[1][0]


def test_always_is_in_the_prompt_and_needs_no_tool(tmp_path):
    (path := tmp_path / "rules.md").write_text("No refunds.\n")

    async def hours():
        return {"open": 9}

    given = [
        Document("Rules", path=path, description="Binding.", always=True),
        Document("Hours", load=hours, always=True),
    ]
    request, _ = ask(Documents(given))
    assert (
        request.system == 'Be brief.\n\n# Rules\nBinding.\n\nNo refunds.\n\n# Hours\n\n{"open":9}'
    )
    assert request.tools == ()


def test_the_rest_are_listed_and_read_only_when_asked_for():
    def never():
        raise AssertionError

    given = [Document("Menu", "Soup", description="For\nlunch"), Document("Wine", load=never)]
    request, outputs = ask(Documents(given), "Menu", " menu", "Beer")
    assert '- "Menu": For lunch\n- "Wine"' in request.system
    assert "Soup" not in request.system
    assert [(output.status, output.value) for output in outputs] == [
        ("success", "Soup"),
        ("success", "Soup"),
        ("failure", "There is no document 'Beer'. There are: 'Menu', 'Wine'."),
    ]


def test_a_file_is_read_as_it_is_now(tmp_path, monkeypatch):
    (path := tmp_path / "a.txt").write_text("old")
    monkeypatch.chdir(tmp_path)
    documents = Documents([Document("A", path="a.txt")])
    monkeypatch.chdir(tmp_path.parent)
    path.write_text("new")
    assert ask(documents, "A")[1][0].value == "new"
    path.unlink()
    [output] = ask(documents, "A")[1]
    assert (output.status, "a.txt" in output.value) == ("failure", True)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
        (b"", "utf-16-le"),
        (b"", "utf-16-be"),
        (b"", "cp1252"),
    ],
)
def test_text_however_it_was_saved(tmp_path, mark, encoding, newline):
    data = mark + TEXT.replace("\n", newline).encode(encoding)
    assert read(tmp_path / "menu.ts", data).value == TEXT


def test_empty_damaged_and_unknown_text(tmp_path):
    assert read(tmp_path / "a", b"").value == ""
    assert read(tmp_path / "a", TEXT.encode() + b"\xff").value == TEXT + "\ufffd"
    assert read(tmp_path / "a", b"\0" + TEXT.encode()).value == TEXT
    output = read(tmp_path / "a", "Меню на сегодня".encode("cp1251"))
    assert (output.status, "save it as UTF-8" in output.value) == ("failure", True)


@pytest.mark.parametrize(
    ("name", "data", "media_type"),
    [
        ("a.txt", b"%PDF-1.4\nall of it ASCII", "application/pdf"),
        ("a.jpg", b"\x89PNG\r\n\x1a\n", "image/png"),
        ("a", b"RIFF\n\0\0\0WEBPVP8 ", "image/webp"),
        ("a.zip", b"PK\x03\x04\x14\0\0\0", "application/zip"),
        ("a", bytes(range(256)), "application/octet-stream"),
    ],
)
def test_binary_files_are_attachments(tmp_path, name, data, media_type):
    assert read(tmp_path / name, data).value == Attachment(media_type, data, name=name)


def test_a_huge_file_is_refused(tmp_path):
    output = read(tmp_path / "big.log", bytes((32 << 20) + 1))
    assert (output.status, "over 32 MiB" in output.value) == ("failure", True)


def test_mistakes_show_at_set_up(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"'A'.*absent\.md"):
        Document("A", path=tmp_path / "absent.md")
    with pytest.raises(TypeError, match="path="):
        Document("A", tmp_path)
    with pytest.raises(ValueError, match="exactly one"):
        Document("A")
    with pytest.raises(ValueError, match="two documents are titled 'A'"):
        Documents([Document("A", "1"), Document("A", "2")])
    with pytest.raises(ValueError, match="'A' is not text"):
        Documents([Document("A", load=lambda: b"%PDF-1.7", always=True)])
