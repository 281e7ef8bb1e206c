"""What the server prints once it is ready."""

from ipaddress import ip_address

from purgatorio.settings import Settings
from purgatorio.text import count_of, printable
from purgatorio.urls import authority_of, is_address, tls_suffix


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
        lines += [f"  export NGIT_RELAY_DEFAULT_SET={relay}"]
        lines += [f"  ngit init --private --defaults --grasp-server {relay}"]
    elif settings.read_only:
        lines.append(f"This is a read-only archive. See what it holds at {web}/")
    else:
        lines += ["Next, in a git repository:", f"  ngit init --defaults --grasp-server {relay}"]
        lines.append("ngit also publishes to public relays, unless it is told otherwise.")
    return "\n".join(lines)
