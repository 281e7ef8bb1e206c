"""Reads pages as a visitor does: by their structure, and by following their links."""

from html.parser import HTMLParser
from urllib.parse import unquote, urldefrag, urljoin

from bs4 import BeautifulSoup

KINDS = ("added", "removed")


def soup_of(response):
    assert response.status == 200, response.data.decode()[-1500:]
    return BeautifulSoup(response.data, "html.parser")


def texts(soup, selector):
    return [" ".join(one.get_text().split()) for one in soup.select(selector)]


def diffs_on(soup):
    """Each shown file, with how many lines it adds and removes."""
    return {
        texts(file, "summary bdi")[-1]: [len(file.select(f".diff .{kind}")) for kind in KINDS]
        for file in soup.select("details[id^=diff-]")
    }


class Outline(HTMLParser):
    """A page's ids and addresses. Building a tree for each page would double a crawl's time."""

    def __init__(self, response):
        super().__init__()
        self.ids, self.addresses = [], set()
        self.feed(response.data.decode().partition("</head>")[2])

    def handle_starttag(self, tag, attributes):
        for name, value in attributes:
            if name == "id":
                self.ids.append(value)
            elif name in ("href", "src", "srcset"):
                self.addresses.add((tag, value))


def crawl(server, start, skip=lambda path: False):
    """Follow every link and image on this server, and check every fragment. Return the paths."""
    waiting, found_on, ids, fragments = [start], {start: None}, {}, set()
    while waiting:
        path = waiting.pop()
        response = server.request("HEAD" if "/archive/" in path else "GET", path)
        assert response.status == 200, f"{found_on[path]} links to {path}"
        if not response.getheader("Content-Type").startswith("text/html"):
            continue
        page = Outline(response)
        ids[path] = set(page.ids)
        assert len(page.ids) == len(ids[path]), f"{path} has an id twice"
        for tag, address in sorted(page.addresses):
            target, fragment = urldefrag(urljoin(path, address))
            if not target.startswith("/") or target.startswith("//") or skip(target):
                continue
            if fragment and tag == "a":
                fragments.add((path, target, unquote(fragment)))
            if target not in found_on:
                found_on[target] = path
                waiting.append(target)
    assert [one for one in fragments if one[2] not in ids[one[1]]] == []
    return set(found_on)
