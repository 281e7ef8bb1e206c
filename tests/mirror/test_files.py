"""Event files, however they were saved."""

import json
from itertools import product

import pytest

from purgatorio import PurgatorioError
from purgatorio.mirror.event_files import read_file
from tests.support.events import Author

AUTHOR = Author()
EVENTS = [AUTHOR.event(1, ("t", "[x]"), content=f'é 🔥 \u2028 {{"id": {n}}}\n') for n in range(3)]
OBJECTS = [json.loads(event.to_json()) for event in EVENTS]
LINES = [event.to_json().decode() for event in EVENTS]
FRAMES = [
    '["AUTH","challenge"]',
    f'["EVENT","sub",{LINES[0]}]',
    '["EOSE","sub"]',
    f'["EVENT",{LINES[1]}]',
    '["NOTICE","hello"]',
    f'[ "EVENT", "sub", {LINES[2]} ]',
]
FORMS = {
    "lines": "\n".join(LINES),
    "blank lines": "\n\n" + "\n \n".join(LINES) + "\n\n",
    "array": json.dumps(OBJECTS),
    "pretty array": json.dumps(OBJECTS, indent=2),
    "pretty objects": "\n".join(json.dumps(item, indent=4) for item in OBJECTS),
    "objects back to back": "".join(json.dumps(item, indent="\t") for item in OBJECTS),
    "frames": "\n".join(FRAMES),
    "pretty frames": "\n".join(json.dumps(json.loads(frame), indent=2) for frame in FRAMES),
    "array of frames": f"[{','.join(FRAMES)}]",
}


def read(tmp_path, content):
    (tmp_path / "events").write_bytes(content)
    return list(read_file(str(tmp_path / "events")))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_in_every_encoding_with_every_line_end(tmp_path, form):
    encodings = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
    for bom, encoding in product(("", "\ufeff"), encodings):
        for line_end in ("\n", "\r\n", "\r"):
            content = (bom + FORMS[form].replace("\n", line_end)).encode(encoding)
            assert [entry.event for entry in read(tmp_path, content)] == EVENTS


@pytest.mark.parametrize(
    "bad",
    [
        b"oops",
        b"404 not found",
        b'{"id": "x"}',
        LINES[0][:90].encode(),
        b'["EVENT"]',
        b'["a","b"]',
        b"{",
        b'{"a":' * 5000,
        LINES[0].encode("latin-1", "replace"),
    ],
    ids=range(9),
)
def test_a_bad_line_is_reported_once_and_costs_only_itself(tmp_path, bad):
    first, broken, last = read(
        tmp_path, b"\r\n".join([EVENTS[0].to_json(), b"", bad, EVENTS[1].to_json()])
    )
    assert (first.event, last.event, last.line) == (EVENTS[0], EVENTS[1], 4)
    assert (broken.event, broken.line) == (None, 3)
    assert broken.problem.startswith("invalid: ")


@pytest.mark.parametrize("form", FORMS)
def test_a_broken_event_costs_only_itself_in_every_form(tmp_path, form):
    text = FORMS[form].replace(f'"{EVENTS[1].sig}"', "'oops'")
    entries = read(tmp_path, text.encode())
    assert [entry.event for entry in entries] == [EVENTS[0], None, EVENTS[2]]


def test_what_cannot_be_read_at_all_is_named(tmp_path):
    with pytest.raises(PurgatorioError, match="No such file"):
        read_file(str(tmp_path / "absent"))
    with pytest.raises(PurgatorioError, match="not text"):
        read(tmp_path, b"SQLite format 3\0")


@pytest.mark.parametrize("indent", [None, 2])
def test_events_of_any_length_are_read_whole(tmp_path, alice, indent):
    events = [alice.event(1, *[("t", "é")] * n, content="\n" * 7 * n) for n in range(0, 1500, 97)]
    content = json.dumps([event.to_dict() for event in events], indent=indent).encode()
    assert [entry.event for entry in read(tmp_path, content)] == events


def test_an_empty_file_is_pointed_out(tmp_path, caplog):
    assert read(tmp_path, b"[]\n") == []
    assert "holds no events" in caplog.text
