"""What a family is missing, and where to ask for it.

Co-maintainers share one `Want`. Owners who merely share an identifier get one each, so that none
can hold up another.
"""

from collections import defaultdict
from itertools import chain, islice, zip_longest

from purgatorio.actors.between import Want
from purgatorio.actors.holding.family import Family
from purgatorio.nostr.event import newest_first
from purgatorio.nostr.nip34.address import Oid, RepoAddress, is_oid
from purgatorio.nostr.nip34.announcement import MAX_URLS_PER_EVENT, Announcement
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.nostr.nip34.state import State
from purgatorio.urls import Url

MAX_WANTS = 5000
MAX_OTHER_SOURCES = 1024
"""Per identifier, besides the maintainers' own URLs."""
MAX_SIBLING_SOURCES = 64
_MAX_HAVES = 64


def wants_of(family: Family, domains: tuple[str, ...]) -> list[Want]:
    for_states: defaultdict[RepoAddress, list[Oid]] = defaultdict(list)
    requests: defaultdict[RepoAddress, list[PullRequest]] = defaultdict(list)
    for repo in sorted(family.lacking.keys() & family.layouts().keys()):
        first = _first_partner(family, repo, family.repos_of(repo.owner))
        for_states[first] += sorted(family.lacking[repo])
    for state in sorted(family.held_states.values(), key=lambda state: newest_first(state.event)):
        for repo in fetched_into(family, state):
            found = family.holds[state.event.id].found
            missing = (oid for _, oid in state.refs if oid not in found and is_oid(oid))
            for_states[repo] += islice(missing, 2 * MAX_WANTS)
    for hold in reversed(family.holds.values()):
        if isinstance(hold.subject, PullRequest):
            for repo in fetched_into(family, hold.subject):
                requests[repo].append(hold.subject)
    repos = {**for_states, **requests}
    share = max(MAX_URLS_PER_EVENT, MAX_OTHER_SOURCES // max(1, len(repos)))
    wants = (
        _want(family, repo, for_states[repo], requests[repo], share, domains) for repo in repos
    )
    return [want for want in wants if want.oids]


def fetched_into(family: Family, subject: State | PullRequest) -> list[RepoAddress]:
    """Anyone can name an author as a maintainer, so the author's own repository comes first."""
    if isinstance(subject, PullRequest):
        targets = family.targets(subject)
        tagged = [repo for repo in targets if repo in subject.repositories]
        return [_first_partner(family, repo, targets) for repo in (tagged or targets)[:1]]
    repos = family.repos_of(subject.event.pubkey)
    own = [repo for repo in repos if repo.owner == subject.event.pubkey]
    firsts = (_first_partner(family, repo, family.repos_of(repo.owner)) for repo in own or repos)
    return list(dict.fromkeys(firsts))


def announcements_for(family: Family, repo: RepoAddress) -> list[Announcement]:
    """The owner's, then those of the other maintainers."""
    others = family.maintainers(repo.owner) & family.announcements.keys() - {repo.owner}
    return [family.announcements[key] for key in (repo.owner, *sorted(others))]


def _first_partner(family: Family, repo: RepoAddress, among: list[RepoAddress]) -> RepoAddress:
    """The first of the repositories whose owners maintain each other's."""
    maintainers = family.maintainers(repo.owner)
    partners = (sibling for sibling in among if sibling.owner in maintainers)
    return next((p for p in partners if repo.owner in family.maintainers(p.owner)), repo)


def _want(
    family: Family,
    repo: RepoAddress,
    for_states: list[Oid],
    requests: list[PullRequest],
    share: int,
    domains: tuple[str, ...],
) -> Want:
    def usable(urls: list[Url]) -> dict[Url, None]:
        return {url: None for url in urls if not url.is_at(*domains)}

    oids = dict.fromkeys([*for_states, *filter(is_oid, (request.tip for request in requests))])
    maintained = (url for one in announcements_for(family, repo) for url in one.clone_urls)
    given = family.host(repo.owner).sources or ()
    own = [*given, *islice(maintained, max(share, 2 * MAX_URLS_PER_EVENT))]
    # Every pull request's first URL comes before any second.
    ranks = zip_longest(*(request.clone_urls for request in requests[:share]))
    theirs = islice(filter(None, chain.from_iterable(ranks)), share)
    announced = (url for one in family.announcements.values() for url in one.clone_urls)
    siblings = islice(announced, min(share, MAX_SIBLING_SOURCES))
    trusted = usable(own) if for_states else {}
    others = (url for url in usable([*theirs, *own, *siblings]) if url not in trusted)
    found = (oid for held in family.held_states for oid in sorted(family.holds[held].found))
    haves = tuple(islice(found, _MAX_HAVES))
    return Want(repo, tuple(islice(oids, MAX_WANTS)), haves, tuple(trusted), tuple(others))
