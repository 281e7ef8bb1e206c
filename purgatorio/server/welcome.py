"""What the server tells its operator as it starts: a welcome, and warnings."""

import logging
import os
from ipaddress import ip_address

from purgatorio.git.directory import DataDirectory
from purgatorio.nostr.nip34.address import parse_entry
from purgatorio.settings import Settings
from purgatorio.text import count_of, printable
from purgatorio.urls import authority_of, is_address, tls_suffix
from purgatorio.web.links import PublicUrls

log = logging.getLogger("purgatorio.server")


def welcome(settings: Settings) -> str:
    domain = settings.domain or settings.listen
    host, secure = authority_of(domain)[0], tls_suffix(domain)
    relay, web = f"ws{secure}://{domain}", f"http{secure}://{domain}"
    lines = [
        f"Listening on {settings.listen}",
        f"  relay  {relay}",
        f"  git    {web}/<npub>/<identifier>.git",
        f"  data   {printable(str(settings.data))}",
    ]
    if is_address(host) and ip_address(host).is_unspecified:
        lines.append(f"No announcement can list {domain}: give the public name with --domain.")
    elif settings.private:
        lines.append(f"This server is private, with {count_of(len(settings.members), 'member')}.")
        lines += ["Next, as a member, in a git repository:"]
        lines += [f"  {PublicUrls(web, relay).only_relay_command}"]
        lines += [f"  ngit init --private --defaults --grasp-server {relay}"]
    elif settings.read_only:
        lines.append(f"This is a read-only archive. See what it holds at {web}/")
    else:
        lines += ["Next, in a git repository:", f"  ngit init --defaults --grasp-server {relay}"]
        lines.append("ngit also publishes to public relays, unless it is told otherwise.")
    return "\n".join(lines)


def warn_of_unwritable(data: DataDirectory) -> None:
    """A command that ran as another user leaves such files, and only a later write would fail."""
    homes = (data.root / name for name in ("git", "withdrawn", "tmp"))
    for path in (data.database, data.journal, *homes):
        if path.exists() and not os.access(path, os.W_OK):
            log.warning("cannot write to %s; give all of %s to this user", path, data.root)


def warn_of_open_entries(settings: Settings) -> None:
    for entry in settings.allow_repos:
        if parse_entry(entry)[0] is None:
            log.warning("allow-repos: %r names no npub, so any key may host it here", entry)
