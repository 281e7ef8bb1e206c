"""Markdown as people write it."""

from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from bs4 import BeautifulSoup

from purgatorio import RepoAddress
from purgatorio.web.links import Base, Links
from purgatorio.web.repository.markdown import Prose, markdown
from tests.support.events import Author
from tests.web.reader import texts

BASE = Base(Links(""), RepoAddress("a" * 64, "x"), "main", "")
TREE, RAW = (f"{BASE.repo.url_path}/{section}/main" for section in ("tree", "raw"))

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def rendered(text, **options):
    return BeautifulSoup(markdown(text, BASE, **options), "html.parser")


@pytest.mark.parametrize(
    "text",
    [
        "tool <path> --force",
        "a Vec<String>, an Option<S> and a HashMap<K, V>",
        "cp <source> <input> <table> <img>",
        "the <script> tag",
        "<script>alert(1)</script> and <style>* {}</style>",
        "<textarea>",
        "<summary> is needed",
        "<?php echo 1;",
        "<!DOCTYPE html>",
        "<!-- never closed",
        '<iframe width="1"> <my-element>',
    ],
)
def test_what_is_no_allowed_tag_stays_text(text):
    assert texts(rendered(f"{text}\n\nThe **end**"), "p") == [text, "The end"]


def test_allowed_tags_still_work_and_keep_the_text_within_them():
    page = rendered("<details>\n<summary>A <path></summary>\n\n<b>x</b><br><!-- y -->\n</details>")
    assert texts(page, "details > summary, details b") == ["A <path>", "x"]
    assert page.br and "y" not in page.text
    assert rendered("- [x] done").select("input[checked][disabled]")


@pytest.mark.parametrize(
    ("heading", "fragment"),
    [("Install", "Install"), ("स्थापना करें", "स्थापना-करें"), ("Größe & `x`", "gr%C3%B6%C3%9Fe--x")],
)
def test_a_link_finds_its_heading(heading, fragment):
    page = rendered(f"# {heading}\n[go](#{fragment})")
    assert unquote(page.a["href"]) == f"#{page.h1['id']}"


def test_headings_that_differ_only_in_their_vowel_marks_keep_their_own_names():
    assert [one["id"] for one in rendered("# कि\n# की").select("h1")] == ["md-कि", "md-की"]


def test_links_to_lines_keep_what_they_ask_for():
    page = rendered("[a](a.py#L3-L5) [b](guide.md?plain=1#L3) [c](a.png?raw=true)")
    assert [link["href"] for link in page.select("a")] == [
        f"{TREE}/a.py?lines=3-5#L3",
        f"{TREE}/guide.md?plain=1#L3",
        f"{RAW}/a.png",
    ]


def test_an_image_on_another_host_is_a_link():
    page = rendered(
        "[![CI](https://a.example)](https://b.example) ![](https://c.example)\n\n"
        "<p><IMG alt='A > B' src=//d.example></p>"
    )
    assert [(link["href"], link.text) for link in page.select("a")] == [
        ("https://b.example", "CI"),
        ("https://c.example", "image"),
        ("//d.example", "A > B"),
    ]
    assert not page.img


def test_a_picture_keeps_its_own_variants_only():
    page = rendered(
        '<picture><source media="(prefers-color-scheme: dark)" srcset="d.png 1x, //a.example 2x">'
        '<source srcset="https://a.example"><img src="l.png"></picture>'
    )
    assert [one.get("srcset") for one in page.select("source")] == [f"{RAW}/d.png", None]


def test_footnotes_and_front_matter_are_rendered():
    text = "---\ntitle: Notes\n---\nSo[^why].\n\n[^why]: Because.\n"
    page, other = rendered(text, name="one"), rendered(text, name="two")
    assert texts(page, "pre") == ["title: Notes"] and not page.h2
    assert "Because." in page.select_one(page.select_one("sup a")["href"]).text
    assert page.li["id"] != other.li["id"]


@pytest.mark.parametrize(
    "text",
    ["a" * 300_000, f'<p><b title="{"a" * 5000}">' + "<p x=1>x" * 300],
    ids=["long", "growing"],
)
def test_what_is_too_long_or_grows_too_large_is_shown_as_it_was_written(text):
    assert rendered(text).pre.text == text


@pytest.mark.parametrize("part", ["<b x=1>[", "<div x=1>"], ids=["to parse", "to sanitise"])
def test_what_costs_too_much_is_shown_as_it_was_written(part):
    assert markdown(part * 28_000, BASE, seconds=0.1).startswith("<pre>&lt;")


def test_posts_are_shown_as_written_once_a_page_has_used_up_its_time():
    prose = Prose(SimpleNamespace(base=lambda _: BASE), seconds=0.05)
    posts = (Author().event(1111, content=f"*{number}* " * 500) for number in range(100))
    first, *_, last = map(prose.of, posts)
    assert "<em>0</em>" in first and last.startswith("<pre>*99* ")
