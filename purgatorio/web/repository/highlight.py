"""Source text as HTML."""

from contextlib import suppress

from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.util import ClassNotFound

from purgatorio.settings import KIB
from purgatorio.text import spelled_out
from purgatorio.web.repository.limits import TooCostly, remembered, within

MAX_STYLED_BYTES = 256 * KIB
STYLING_SECONDS = 2.0

_SPANS = HtmlFormatter(nowrap=True)


def plain(text: str) -> Markup:
    return escape(_visible(text))


def snippet(text: str, language: str, _attributes: str = "") -> str:
    """A block of code in Markdown. Its caller watches the time."""
    with suppress(ClassNotFound):
        return _coloured(text, get_lexer_by_name(language, stripnl=False))
    return str(plain(text))


@remembered
def numbered(text: str, name: str) -> Markup:
    """Each line with an address of its own. What costs too much to colour is left plain."""
    html = str(plain(text))
    if len(text) <= MAX_STYLED_BYTES:
        with suppress(ClassNotFound, TooCostly):
            lexer = get_lexer_for_filename(name, text[:KIB], stripnl=False)
            with within(STYLING_SECONDS, of_processor=True):
                html = _coloured(text, lexer)
    return Markup(
        "".join(
            f'<span id="L{n}"><a href="#L{n}" tabindex="-1">{n}</a>{line}\n</span>'
            for n, line in enumerate(html.removesuffix("\n").split("\n"), 1)
        )
    )


def _coloured(text: str, lexer: Lexer) -> str:
    try:
        return highlight(_visible(text), lexer, _SPANS)
    except Exception:  # There are hundreds of lexers, and any of them may trip over odd input.
        return str(plain(text))


def _visible(text: str) -> str:
    """Code must read as it runs, so nothing in it may reverse a line."""
    return spelled_out(text.replace("\r\n", "\n"), but="\t\n")
