"""Strangers' Markdown as HTML that runs nothing, styles nothing and asks nothing of other hosts."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote, urlsplit

import nh3
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup
from pygments.token import STANDARD_TYPES

from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.settings import MIB
from purgatorio.web.links import Links
from purgatorio.web.repository.highlight import MAX_STYLED_BYTES, STYLING_SECONDS, plain, snippet
from purgatorio.web.repository.limits import TooCostly, apart, remembered, within

MAX_HTML_BYTES = MIB

_OWN_IDS = "md-"
"""Keeps a document's ids apart from the page's."""
_BLOCKS = {"p", "div", "h1", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "blockquote", "table"}
_TAGS = _BLOCKS | {
    *("a", "abbr", "b", "bdi", "br", "caption", "code", "dd", "del", "details", "dl", "dt", "em"),
    *("hr", "i", "img", "input", "ins", "kbd", "li", "pre", "q", "s", "samp", "span", "strong"),
    *("sub", "summary", "sup", "tbody", "td", "tfoot", "th", "thead", "tr"),
}
_ATTRIBUTES = {
    "*": {"align", "id", "title"},
    "a": {"href", "name"},
    "details": {"open"},
    "img": {"alt", "height", "src", "width"},
    "input": {"checked"},
    "ol": {"start"},
    "td": {"colspan", "rowspan"},
    "th": {"colspan", "rowspan"},
}
_FORCED = {
    **{tag: {"dir": "auto"} for tag in _BLOCKS - {"div"}},
    "img": {"loading": "lazy"},
    "input": {"type": "checkbox", "disabled": ""},
}
_CLASSES = {
    "span": set(STANDARD_TYPES.values()),
    "div": {"markdown-alert"},
    "p": {"markdown-alert-title"},
    "li": {"task-list-item"},
}


@dataclass(frozen=True, slots=True)
class Base:
    """The directory that a document's relative links start from."""

    link: Links
    repo: RepoAddress
    revision: str
    directory: str

    def resolve(self, section: str, path: str) -> str:
        """No path leads out of the repository."""
        joined = posixpath.join("/", self.directory, unquote(path, errors="surrogateescape"))
        return self.link(self.repo, section, self.revision, posixpath.normpath(joined).strip("/"))


@remembered
def markdown(text: str, base: Base, *, breaks: bool = False) -> Markup:
    """What is too long or costly is shown as it was written. `breaks` keeps each line's end."""
    if len(text) <= MAX_STYLED_BYTES:
        parser = _PARSERS[breaks]
        with suppress(TooCostly, RecursionError, MemoryError):
            with within(STYLING_SECONDS, of_processor=True):
                tokens = parser.parse(text)
                _prepare(tokens)
                html = parser.renderer.render(tokens, parser.options, {})
            # A tag that is left open is repeated in every paragraph, and deep nesting is slow.
            return Markup(apart(partial(_cleaned, html, base), STYLING_SECONDS, MAX_HTML_BYTES))
    return Markup("<pre>{}</pre>").format(plain(text))


def _parser(breaks: bool) -> MarkdownIt:
    parser = MarkdownIt("gfm-like2", {"highlight": snippet, "breaks": breaks})
    assert parser.linkify
    parser.linkify.set({"fuzzy_link": False})  # Or README.md would be a host in Moldova.
    return parser


_PARSERS = {breaks: _parser(breaks) for breaks in (False, True)}


def _prepare(tokens: Sequence[Token]) -> None:
    """Name headings as other forges do, and turn what the sanitiser would drop into what stays."""
    seen: Counter[str] = Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            parts = tokens[index + 1].children or ()
            title = "".join(one.content for one in parts if one.type in ("text", "code_inline"))
            slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            token.attrSet("id", f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
        if style := token.attrGet("style"):
            token.attrSet("align", str(style).removeprefix("text-align:"))
        if token.children:
            token.children = _linking_to_outside_images(token.children)


def _linking_to_outside_images(tokens: list[Token]) -> list[Token]:
    """They are not loaded, so each gives way to its description."""
    linked: list[Token] = []
    depth = 0
    for token in tokens:
        depth += token.nesting if token.tag == "a" else 0
        source = str(token.attrGet("src"))
        if token.type == "image" and source.startswith(("http://", "https://")):
            words = Token("text", "", 0, content=token.content or "image")
            start, end = Token("link_open", "a", 1, {"href": source}), Token("link_close", "a", -1)
            linked += [words] if depth else [start, words, end]
        else:
            linked.append(token)
    return linked


def _cleaned(html: str, base: Base) -> str:
    return nh3.clean(
        html,
        tags=_TAGS,
        attributes=_ATTRIBUTES,
        attribute_filter=partial(_attribute, base),
        set_tag_attribute_values=_FORCED,
        allowed_classes=_CLASSES,
        url_schemes={"http", "https", "mailto", "nostr"},
        link_rel="nofollow ugc noreferrer",
    )


def _attribute(base: Base, _tag: str, name: str, value: str) -> str | None:
    if name in ("id", "name"):
        return _OWN_IDS + value
    if name not in ("href", "src"):
        return value
    try:
        url = urlsplit(value)
    except ValueError:
        return None
    if url.scheme or url.netloc:
        return value if name == "href" else None
    if name == "src":
        return base.resolve("raw", url.path)
    is_line = re.fullmatch(r"L[0-9]+", url.fragment)
    fragment = url.fragment and f"#{'' if is_line else _OWN_IDS}{url.fragment}"
    return (url.path and base.resolve("tree", url.path)) + fragment
