"""Reads pages as a visitor does: by their structure, and by following their links."""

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


def crawl(server, start, skip=lambda path: False):
    """Follow every link and image on this server, and check every fragment. Return the paths."""
    waiting, found_on, ids, fragments = [start], {start: None}, {}, set()
    while waiting:
        path = waiting.pop()
        response = server.request("HEAD" if "/archive/" in path else "GET", path)
        assert response.status == 200, f"{found_on[path]} links to {path}"
        if not response.getheader("Content-Type").startswith("text/html"):
            continue
        soup = BeautifulSoup(response.data.partition(b"</head>")[2], "html.parser")
        named = [one["id"] for one in soup.find_all(id=True)]
        assert len(named) == len(set(named)), f"{path} has an id twice"
        ids[path] = set(named)
        for one in soup.find_all(["a", "img", "source"]):
            address = one.get("href") or one.get("src") or one.get("srcset") or ""
            target, fragment = urldefrag(urljoin(path, address))
            if not target.startswith("/") or target.startswith("//") or skip(target):
                continue
            if fragment and one.name == "a":
                fragments.add((path, target, unquote(fragment)))
            if target not in found_on:
                found_on[target] = path
                waiting.append(target)
    assert [one for one in fragments if one[2] not in ids[one[1]]] == []
    return set(found_on)
