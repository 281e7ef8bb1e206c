"""Strangers' Markdown as HTML that runs nothing, styles nothing and asks nothing of other hosts."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qs, unquote, urlsplit

import nh3
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt, rules_block, rules_inline
from markdown_it.common.html_re import open_tag
from markdown_it.token import Token
from markupsafe import Markup, escape
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin
from pygments.token import STANDARD_TYPES

from purgatorio.nostr import kinds
from purgatorio.nostr.bech32 import decode_npub, decode_pointer, encode_npub
from purgatorio.nostr.event import Event
from purgatorio.settings import MIB
from purgatorio.web.links import Base
from purgatorio.web.repository.budget import TooCostly, apart, remembered, within
from purgatorio.web.repository.highlight import MAX_STYLED_BYTES, STYLING_SECONDS, plain, snippet
from purgatorio.web.repository.threads import topic_of
from purgatorio.web.repository.visit import PageVisit

MAX_HTML_BYTES = MIB
MAX_MENTIONS_PER_POST = 25
MAX_MENTIONS_PER_PAGE = 100
"""Each may take a few runs of git."""
PAGE_STYLING_SECONDS = 3.0
"""Of processor time. A few costly posts would otherwise make the whole page too slow to show."""

_MENTION = re.compile(r"\b(nostr:n[a-z]+1[a-z0-9]{58,1000}|(?<![#/.-])[0-9a-f]{7,40})\b")
"""What may name a person, an event or a commit."""

Mentions = Mapping[str, tuple[str, str]]
"""The address and the label of each."""

_OWN_IDS = "md-"
"""Keeps a document's ids apart from the page's."""
_BLOCKS = {"p", "div", "h1", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "blockquote", "table"}
_TAGS = _BLOCKS | {
    *("a", "abbr", "b", "bdi", "br", "caption", "center", "cite", "code", "dd", "del", "details"),
    *("dl", "dt", "em", "figcaption", "figure", "font", "hr", "i", "img", "ins", "kbd", "li"),
    *("mark", "picture", "pre", "q", "rp", "rt", "ruby", "s", "samp", "section", "small"),
    *("source", "span", "strike", "strong", "sub", "summary", "sup", "tbody", "td", "tfoot", "th"),
    *("thead", "tr", "tt", "u", "var", "wbr"),
}
_ATTRIBUTES = {
    "*": {"align", "id", "title"},
    "a": {"href", "name"},
    "details": {"open"},
    "img": {"alt", "height", "src", "width"},
    "input": {"checked"},
    "ol": {"start"},
    "source": {"media", "srcset"},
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
    "section": {"footnotes"},
}

_TAG_START = re.compile(r"<(/?)([a-z][a-z0-9]*)(?=[\s/>]|$)(\s[^<>=]{0,200}=)?", re.IGNORECASE)
_NO_ALLOWED_TAG = re.compile(rf"<(?!!--|/?({'|'.join(_TAGS)})[\s/>])", re.IGNORECASE)
_IMAGE_OR_LINK = re.compile(rf"(?=<(?:img|a)\s){open_tag}|</a>", re.IGNORECASE)
_LINE_LINK = re.compile(r"L([0-9]+)(?:C[0-9]+)?(?:-L?([0-9]+)(?:C[0-9]+)?)?")


class Prose:
    """Renders the posts or release notes of one page, with links to what they mention."""

    def __init__(self, visit: PageVisit, seconds: float = PAGE_STYLING_SECONDS) -> None:
        self._visit = visit
        self._deadline = _processor_time() + seconds
        self._known: dict[str, tuple[str, str] | None] = {}

    def of(self, event: Event, revision: str | None = None, *, breaks: bool = True) -> Markup:
        if _processor_time() > self._deadline:
            return _as_written(event.content)
        written = list(dict.fromkeys(_MENTION.findall(event.content[:MAX_STYLED_BYTES])))
        for text in written[:MAX_MENTIONS_PER_POST]:
            if text not in self._known and len(self._known) < MAX_MENTIONS_PER_PAGE:
                self._known[text] = self._look_up(text)
        mentions = {text: link for text in written if (link := self._known.get(text))}
        base = self._visit.base(revision)
        return markdown(event.content, base, breaks=breaks, mentions=mentions, name=event.id[:8])

    def _look_up(self, text: str) -> tuple[str, str] | None:
        visit = self._visit
        if not text.startswith("nostr:"):
            found = visit.commit_named(text)
            return (visit.link("commit", found.commit), text[:10]) if found else None
        name = text.removeprefix("nostr:")
        prefix, short = name.partition("1")[0], f"{name[:14]}…"
        with suppress(ValueError):
            if prefix in ("npub", "nprofile"):
                key = decode_npub(name) if prefix == "npub" else decode_pointer(prefix, name)
                return visit.site_link(q=encode_npub(key)), f"@{visit.name_of(key) or short}"
            if prefix == "naddr":
                return visit.site_link(q=name), short
            if prefix in ("note", "nevent"):
                if (topic := topic_of(visit, decode_pointer(prefix, name))) is None:
                    return text, short  # For the visitor's own Nostr client.
                section = "issues" if topic.root.kind == kinds.ISSUE else "pulls"
                return visit.link(section, topic.root.id), topic.title
        return None


def _processor_time() -> float:
    """With that of the processes that this one has waited for."""
    used = os.times()
    return used.user + used.system + used.children_user + used.children_system


@remembered
def markdown(
    text: str,
    base: Base,
    *,
    breaks: bool = False,
    mentions: Mentions | None = None,
    name: str = "",
    seconds: float = STYLING_SECONDS,
) -> Markup:
    """What is too long or costly is shown as it was written.

    `breaks` keeps each line's end. `name` keeps its footnotes apart from others on the page.
    """
    if len(text) <= MAX_STYLED_BYTES:
        parser, mentions = _PARSERS[breaks], mentions or {}
        with suppress(TooCostly, RecursionError, MemoryError):
            with within(seconds, of_processor=True):
                env = {"docId": name, "paired": _paired_tags(text)}
                tokens = parser.parse(text, env)
                _prepare(tokens, mentions)
                html = _without_outside_images(parser.renderer.render(tokens, parser.options, env))
            clean = partial(_cleaned, html, base, {address for address, _ in mentions.values()})
            # A tag that is left open is repeated in every paragraph, and deep nesting is slow.
            return Markup(apart(clean, seconds, MAX_HTML_BYTES))
    return _as_written(text)


def _as_written(text: str) -> Markup:
    return Markup("<pre>{}</pre>").format(plain(text))


def _paired_tags(text: str) -> set[str]:
    """The names of the tags that are both opened and closed."""
    found = {(slash, name.lower()) for slash, name, _ in _TAG_START.findall(text)}
    paired = {name for slash, name in found if slash and ("", name) in found}
    return paired | {"!--"} if "-->" in text else paired


def _is_markup(text: str, at: int, paired: set[str]) -> bool:
    """People write `Vec<String>`, `Option<S>` and `cp <source>`, and mean no tag by it."""
    if text.startswith("<!--", at):
        return "!--" in paired
    tag = _TAG_START.match(text, at)
    if tag is None or (name := tag[2].lower()) not in _TAGS:
        return False
    has_attribute = bool(tag[3])
    return has_attribute or name in paired or name in ("br", "hr", "wbr")


def _html_block(state: rules_block.StateBlock, line: int, end: int, silent: bool) -> bool:
    if not _is_markup(state.src, state.bMarks[line] + state.tShift[line], state.env["paired"]):
        return False
    return rules_block.html_block(state, line, end, silent)


def _html_inline(state: rules_inline.StateInline, silent: bool) -> bool:
    if not _is_markup(state.src, state.pos, state.env["paired"]):
        return False
    return rules_inline.html_inline(state, silent)


def _parser(breaks: bool) -> MarkdownIt:
    parser = MarkdownIt("gfm-like2", {"highlight": snippet, "breaks": breaks})
    assert parser.linkify
    parser.linkify.set({"fuzzy_link": False})  # Or README.md would be taken for a host name.
    parser.use(footnote_plugin, inline=False).use(front_matter_plugin)
    ends = ["paragraph", "reference", "blockquote"]
    parser.block.ruler.at("html_block", _html_block, {"alt": ends})
    parser.inline.ruler.at("html_inline", _html_inline)
    return parser


_PARSERS = {breaks: _parser(breaks) for breaks in (False, True)}


def _prepare(tokens: Sequence[Token], mentions: Mentions) -> None:
    """Name headings as other forges do, and turn what the sanitiser would drop into what stays."""
    seen: Counter[str] = Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            parts = tokens[index + 1].children or ()
            slug = _slug("".join(t.content for t in parts if t.type in ("text", "code_inline")))
            token.attrSet("id", f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
        elif token.type == "front_matter":
            token.type, token.info, token.hidden = "fence", "yaml", False
        elif token.type == "html_block":
            token.content = _NO_ALLOWED_TAG.sub("&lt;", token.content)
        if style := token.attrGet("style"):
            token.attrSet("align", str(style).removeprefix("text-align:"))
        if token.children and mentions:
            _link_mentions(token.children, mentions)


def _slug(title: str) -> str:
    """Many scripts write their vowels as marks, which Python does not count as letters."""
    composed = unicodedata.normalize("NFC", title).lower().replace(" ", "-")
    return "".join(c for c in composed if c in "-_" or unicodedata.category(c)[0] in "LMN")


def _link_mentions(tokens: list[Token], mentions: Mentions) -> None:
    def link(found: re.Match[str]) -> str:
        if found[0] not in mentions:
            return found[0]
        return Markup('<a href="{}"><bdi>{}</bdi></a>').format(*mentions[found[0]])

    depth = 0
    for token in tokens:
        if token.tag == "a":
            depth += token.nesting
        elif token.type == "text" and not depth:
            token.type = "html_inline"
            token.content = _MENTION.sub(link, str(escape(token.content)))


def _without_outside_images(html: str) -> str:
    """They are not loaded, so each gives way to its description, as a link unless it is in one."""
    in_link = False

    def replace(found: re.Match[str]) -> str:
        nonlocal in_link
        if not found[0].lower().startswith("<img"):
            in_link = not found[0].startswith("</")
            return found[0]
        image = BeautifulSoup(found[0], "html.parser").img
        source = str(image.get("src", "")).strip() if image else ""
        if not image or (source and not re.match(r"//|[a-zA-Z][\w+.-]*:", source)):
            return found[0]
        words = escape(image.get("alt") or "image")
        return words if in_link else Markup('<a href="{}">{}</a>').format(source, words)

    return _IMAGE_OR_LINK.sub(replace, html)


def _cleaned(html: str, base: Base, own_addresses: set[str]) -> str:
    def attribute(_tag: str, name: str, value: str) -> str | None:
        if name in ("id", "name"):
            return _OWN_IDS + _slug(value)
        if name == "href" and value in own_addresses:
            return value
        try:
            return _address(base, name, value) if name in ("href", "src", "srcset") else value
        except ValueError:
            return None

    return nh3.clean(
        html,
        tags=_TAGS | {"input"},  # For a task's box.
        attributes=_ATTRIBUTES,
        attribute_filter=attribute,
        set_tag_attribute_values=_FORCED,
        allowed_classes=_CLASSES,
        url_schemes={"http", "https", "mailto", "nostr"},
        link_rel="nofollow ugc noreferrer",
    )


def _address(base: Base, attribute: str, value: str) -> str | None:
    if attribute == "srcset":  # Of several sizes, the first will do.
        value = re.split(r"[\s,]+", value.strip())[0]
    url = urlsplit(value)
    if url.scheme or url.netloc:
        return value if attribute == "href" else None
    if attribute != "href":
        theme = f"#{url.fragment}" if re.fullmatch(r"gh-\w+-mode-only", url.fragment) else ""
        return base.resolve("raw", url.path) + theme
    asked = parse_qs(url.query)
    lines = _LINE_LINK.fullmatch(url.fragment)
    fragment = url.fragment and f"#{_OWN_IDS}{_slug(unquote(url.fragment))}"
    if lines:
        fragment = f"#L{lines[1]}"
    if not url.path:
        return fragment or "#"
    if "raw" in asked:
        return base.resolve("raw", url.path)
    marked = f"{lines[1]}-{lines[2]}" if lines and lines[2] else None
    as_source = 1 if "plain" in asked else None
    return base.resolve("tree", url.path, plain=as_source, lines=marked) + fragment
