"""What a family is missing, and where to ask for it."""

from dataclasses import dataclass
from functools import cache
from itertools import chain, islice, zip_longest

from purgatorio.actors.purgatory.family import Family
from purgatorio.nip34.address import Oid, RepoAddress, is_oid
from purgatorio.nip34.announcement import MAX_URLS_PER_EVENT
from purgatorio.nip34.pull_request import PullRequest
from purgatorio.nostr.event import Pubkey, newest_first
from purgatorio.urls import Url

MAX_WANTS = 5000
MAX_OTHER_SOURCES = 1024
"""Per identifier, besides the maintainers' own URLs. Lanes share them."""
MAX_SIBLING_SOURCES = 64
_MAX_HAVES = 64


@dataclass(frozen=True, slots=True)
class Lane:
    """What one group of co-maintainers needs.

    Owners who merely share an identifier get a lane each, so none can hold up another.
    """

    repo: RepoAddress
    wants: tuple[Oid, ...]
    haves: tuple[Oid, ...]
    trusted: tuple[Url, ...]
    """The maintainers' own URLs, if a state is wanted."""
    others: tuple[Url, ...]


@dataclass(frozen=True, slots=True)
class Wanted:
    pending: bool = False
    missing: bool = False
    lanes: tuple[Lane, ...] = ()


def wanted_by(family: Family, domain: str | None) -> Wanted:
    for_states: dict[RepoAddress, list[Oid]] = {}
    requests: dict[RepoAddress, list[PullRequest]] = {}
    for repo, oids in family.lacking.items():
        if repo.owner in family.listings:  # Else the round under way is removing it.
            for_states.setdefault(_lane_of(family, repo), []).extend(sorted(oids))
    for state in sorted(family.held_states.values(), key=lambda state: newest_first(state.event)):
        for repo in lanes_of_author(family, state.event.pubkey):
            for_states.setdefault(repo, []).extend(family.missing[state.event.id])
    for request in reversed(list(family.held_pull_requests())):
        for repo in lanes_of_request(family, request):
            requests.setdefault(repo, []).append(request)
    repos = {**for_states, **requests}
    share = max(MAX_URLS_PER_EVENT, MAX_OTHER_SOURCES // max(1, len(repos)))
    announced = (url for one in family.listings.values() for url in one.announcement.clone_urls)
    siblings = list(islice(announced, min(share, MAX_SIBLING_SOURCES)))
    lanes = (
        _lane(
            family, repo, for_states.get(repo, []), requests.get(repo, []), siblings, share, domain
        )
        for repo in repos
    )
    missing = bool(family.lacking) or any(family.missing.values())
    if useful := tuple(lane for lane in lanes if lane.wants):
        return Wanted(family.is_pending(), missing, useful)
    return _without_lanes(family.is_pending(), missing)


@cache
def _without_lanes(pending: bool, missing: bool) -> Wanted:
    return Wanted(pending, missing)


def lanes_of_author(family: Family, author: Pubkey) -> list[RepoAddress]:
    """Anyone can name the author as a maintainer, so their own repository comes first."""
    repos = family.repos_of(author)
    own = [repo for repo in repos if repo.owner == author]
    return list(dict.fromkeys(_lane_of(family, repo) for repo in own or repos))


def lanes_of_request(family: Family, request: PullRequest) -> list[RepoAddress]:
    targets = family.targets(request)
    tagged = [repo for repo in targets if repo in request.repositories]
    return [_lane_of(family, repo, among=targets) for repo in (tagged or targets)[:1]]


def _lane_of(
    family: Family, repo: RepoAddress, among: list[RepoAddress] | None = None
) -> RepoAddress:
    """The first of the repositories whose owners maintain each other's."""
    maintainers = family.maintainers(repo.owner)
    siblings = family.repos_of(repo.owner) if among is None else among
    partners = (sibling for sibling in siblings if sibling.owner in maintainers)
    return min((p for p in partners if repo.owner in family.maintainers(p.owner)), default=repo)


def _lane(
    family: Family,
    repo: RepoAddress,
    for_states: list[Oid],
    requests: list[PullRequest],
    siblings: list[Url],
    share: int,
    domain: str | None,
) -> Lane:
    def usable(urls: list[Url]) -> dict[Url, None]:
        return {url: None for url in urls if not url.is_at(domain)}

    for_states = list(filter(is_oid, for_states))
    wants = dict.fromkeys([*for_states, *filter(is_oid, (request.tip for request in requests))])
    maintainers = [
        repo.owner,
        *sorted(family.maintainers(repo.owner) & family.listings.keys() - {repo.owner}),
    ]
    urls = (url for key in maintainers for url in family.listings[key].announcement.clone_urls)
    own = list(islice(urls, max(share, 2 * MAX_URLS_PER_EVENT)))
    # Every pull request's first URL comes before any second.
    ranks = zip_longest(*(request.clone_urls for request in requests[:share]))
    theirs = list(islice(filter(None, chain.from_iterable(ranks)), share))
    trusted = usable(own) if for_states else {}
    others = (url for url in usable([*theirs, *own, *siblings]) if url not in trusted)
    haves = (o for state in family.held_states.values() for _, o in state.refs if o not in wants)
    return Lane(
        repo,
        tuple(islice(wants, MAX_WANTS)),
        tuple(islice(filter(is_oid, haves), _MAX_HAVES)),
        tuple(trusted),
        tuple(others),
    )
