"""Source as text, and as HTML."""

from contextlib import suppress

from bs4.dammit import UnicodeDammit
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.util import ClassNotFound

from purgatorio.settings import KIB
from purgatorio.text import spelled_out
from purgatorio.web.repository.budget import TooCostly, remembered, within

MAX_STYLED_BYTES = 256 * KIB
STYLING_SECONDS = 2.0

_SPANS = HtmlFormatter(nowrap=True)


def decoded(content: bytes) -> tuple[str, str]:
    """The text, and its encoding: what a byte order mark says, or the first of these that fits."""
    read = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "iso-8859-1"])
    return read.unicode_markup or "", read.original_encoding or "utf-8"


def plain(text: str) -> Markup:
    return escape(_visible(text))


def snippet(text: str, language: str, _attributes: str = "") -> str:
    """A block of code in Markdown. Its caller watches the time."""
    with suppress(ClassNotFound):
        return _coloured(text, get_lexer_by_name(language, stripnl=False))
    return str(plain(text))


def numbered(text: str, name: str, marked: range) -> Markup:
    """Each line with an address of its own."""
    rows = []
    for n, line in enumerate(_source(text, name).removesuffix("\n").split("\n"), 1):
        mark = ' class="marked"' if n in marked else ""
        rows.append(f'<span id="L{n}"{mark}><a href="#L{n}" tabindex="-1">{n}</a>{line}\n</span>')
    return Markup("".join(rows))


@remembered
def _source(text: str, name: str) -> str:
    """What costs too much to colour is left plain."""
    html = str(plain(text))
    if len(text) <= MAX_STYLED_BYTES:
        with suppress(ClassNotFound, TooCostly):
            lexer = get_lexer_for_filename(name, text[:KIB], stripnl=False)
            with within(STYLING_SECONDS, of_processor=True):
                html = _coloured(text, lexer)
    return html


def _coloured(text: str, lexer: Lexer) -> str:
    try:
        return highlight(_visible(text), lexer, _SPANS)
    except Exception:  # There are hundreds of lexers, and any of them may trip over odd input.
        return str(plain(text))


def _visible(text: str) -> str:
    """Code must read as it runs, so nothing in it may reverse a line."""
    return spelled_out(text.replace("\r\n", "\n"), but="\t\n")
