"""What people do to the server, and what goes wrong meanwhile."""

from dataclasses import replace
from functools import partial

from purgatorio.errors import Reason
from purgatorio.git.quarantine import DISK_IS_LOW
from purgatorio.messages import requests
from purgatorio.messages.reports import PushPermit, Receipt, Standing
from purgatorio.nostr import kinds
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.nip34.address import ZERO_OID, RepoAddress
from purgatorio.nostr.nip34.bans import BY_COMMAND, Ban, key_target
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.nostr.nip34.push import RefUpdate
from purgatorio.nostr.nip34.state import State
from purgatorio.store.changes import SetBans
from tests.simulation.disk import Quarantine
from tests.simulation.records import LABEL
from tests.simulation.scheduler import Violation

DOMAIN = "here.example"
PEOPLE = [Signer(bytes([number]) * 32) for number in range(1, 5)]
CROWD = [Signer(bytes([number]) * 32) for number in range(5, 10)]
ORIGINS = (Origin.CLIENT, Origin.CLIENT, Origin.PEER, Origin.PEER, Origin.FILE)
ARCHIVE_ORIGINS = (*ORIGINS, *[Origin.PEER] * 10)
HOARDED_BRANCHES = 80
AFTERMATH_SECONDS = 50 * 3600
"""The longest stay in purgatory, a day of dormancy, and some to spare."""


class Story:
    def __init__(self, world):
        self.is_over = False
        self._world, self._random = world, world.random
        self._identifiers = [f"repo{number}" for number in range(self._random.choice((1, 2, 4, 6)))]
        self._commits = {identifier: [None] for identifier in self._identifiers}
        self._owners = {identifier: [] for identifier in self._identifiers}
        self._leaving = set()
        self._events = []

    def tell(self):
        random, world = self._random, self._world
        usual = {self._announce: 5, self._sign_state: 10, self._propose: 4, self._discuss: 1}
        usual |= {self._resend: 2, self._delete: 2, self._inquire: 2, self._operate: 2}
        usual |= {self._fail_writes: 1, self._jump_clock: 1, self._restart: 1, self._kill: 1}
        usual |= {self._swarm: 0.5, self._ban: 1.5, self._remove_member: 2}
        usual |= {self._hoard: 0.5, self._fill_disk: 0.5, self._part_ways: 1}
        weights = [weight * random.choice((0.2, 1, 1, 2)) for weight in usual.values()]
        pauses = random.choice(((0, 0, 0, 0, 0.3, 2), (0, 0, 0.3, 2, 10), (0, 1, 10, 70)))
        yield 0.1
        for identifier in self._identifiers:
            self._announce(identifier)
        if self._maybe(0.3) or world.settings.archive_all:  # A rush fills the throttles' queues.
            yield 1
            for identifier in self._identifiers * 2:
                random.choice((self._sign_state, self._sign_state, self._propose))(identifier)
        for _ in range(random.randint(5, 30)):
            yield random.choice(pauses)
            while not world.is_ready():
                yield 5
            random.choices(list(usual), weights)[0](random.choice(self._identifiers))
        yield 600
        world.spare()
        yield AFTERMATH_SECONDS
        yield 1
        self.is_over = True

    def _announce(self, identifier):
        random, owners = self._random, self._owners[identifier]
        author = random.choice(owners if owners and self._maybe(0.4) else PEOPLE)
        owners.append(author)
        lists_us = self._maybe(0.2 if self._world.settings.archive_all else 0.9)
        ours = [f"https://{DOMAIN}/{author.npub}/{identifier}.git"] if lists_us else []
        tags = [("d", identifier), ("clone", *ours, *self._urls()), ("relays", f"wss://{DOMAIN}")]
        named = [person.pubkey for person in random.sample(PEOPLE, random.choice((0, 1, 2, 3)))]
        if self._maybe(0.15):
            tags += [(random.choice("mmM"), key) for key in (author.pubkey, *named)]
        else:
            tags.append(("maintainers", *named))
        if author in owners[:-1] and self._maybe(0.1):
            tags.append(("private", "true"))
        self._submit(self._sign(author, kinds.ANNOUNCEMENT, tags))

    def _sign_state(self, identifier, pusher=None):
        random, labelled = self._random, self._world.records.labelled
        owner = pusher or random.choice(self._owners[identifier])
        author = owner if self._maybe(0.7) else random.choice(PEOPLE)
        label, main = f"{LABEL}{len(labelled)}", self._commit(identifier)
        refs = {label: main, "refs/heads/main": main}
        if self._maybe(0.3):
            refs["refs/heads/next"] = self._commit(identifier)
        tags = [("d", identifier), *(refs.items() if self._maybe(0.95) else ())]
        labelled[label] = event = self._sign(author, kinds.STATE, tags)
        self._submit(event)
        if pusher or self._maybe(0.4):
            self._soon(partial(self._push_state, RepoAddress(owner.pubkey, identifier), event))

    def _propose(self, identifier):
        random, tip = self._random, self._commit(identifier)
        author, owner = random.choice(PEOPLE), random.choice(self._owners[identifier])
        place = RepoAddress(owner.pubkey, identifier)
        tags, urls = [("a", place.coordinate), ("c", tip)], self._urls()
        if self._maybe(0.25):
            place = RepoAddress(author.pubkey, identifier, contributor=True)
            urls.append(f"https://{DOMAIN}{place.url_path}")
        elif self._maybe(0.2):
            other = random.choice(self._identifiers)
            place = RepoAddress(random.choice(self._owners[other]).pubkey, other)
            tags.append(("a", place.coordinate))
        event = self._sign(author, kinds.PULL_REQUEST, [*tags, ("clone", *urls)])
        if self._maybe(0.9):
            self._soon(partial(self._submit, event))
        if self._maybe(0.6):
            pushed = tip if self._maybe(0.85) else self._commit(identifier)
            self._soon(partial(self._push, place, [RefUpdate(NOSTR_REFS + event.id, pushed)]))

    def _part_ways(self, identifier):
        """A co-maintainer pushes last, and then is dropped or turns private."""
        owner, helper = self._random.sample(PEOPLE, 2)
        self._owners[identifier] += [owner, helper]

        def announce(author, *tags):
            repo = RepoAddress(author.pubkey, identifier)
            here = [("clone", f"https://{DOMAIN}{repo.url_path}"), ("relays", f"wss://{DOMAIN}")]
            self._submit(self._sign(author, kinds.ANNOUNCEMENT, [("d", identifier), *here, *tags]))

        naming_the_owner = ("maintainers", owner.pubkey)
        announce(owner, ("maintainers", helper.pubkey))
        announce(helper, naming_the_owner)
        self._world.scheduler.after(2, partial(self._sign_state, identifier, helper))
        if self._maybe(0.6):
            parting = partial(announce, owner)
        else:
            parting = partial(announce, helper, naming_the_owner, ("private", "true"))
        self._world.scheduler.after(40, parting)

    def _swarm(self, identifier):
        """Strangers get themselves served, follow an owner, and fill purgatory."""
        owner = self._random.choice(self._owners[identifier])
        target = RepoAddress(owner.pubkey, identifier)
        for stranger in self._random.sample(CROWD, 3):
            repo = RepoAddress(stranger.pubkey, identifier)
            here = [("clone", f"https://{DOMAIN}{repo.url_path}"), ("relays", f"wss://{DOMAIN}")]
            follows = [("maintainers", owner.pubkey)] * self._maybe(0.7)
            self._submit(
                self._sign(stranger, kinds.ANNOUNCEMENT, [("d", identifier), *here, *follows])
            )
            self._soon(partial(self._sign_state, identifier, stranger))
            for _ in range(2):
                tags = [("a", target.coordinate), ("c", self._world.disk.history.commit())]
                self._soon(partial(self._submit, self._sign(stranger, kinds.PULL_REQUEST, tags)))
        for one in dict.fromkeys(self._owners[identifier]):
            self._world.scheduler.after(25, partial(self._sign_state, identifier, one))

    def _hoard(self, identifier):
        """Unrelated keys announce the identifier, and fill purgatory with large states."""
        for stranger in self._random.sample(CROWD, 3):
            repo = RepoAddress(stranger.pubkey, identifier)
            here = [("clone", f"https://{DOMAIN}{repo.url_path}"), ("relays", f"wss://{DOMAIN}")]
            self._submit(self._sign(stranger, kinds.ANNOUNCEMENT, [("d", identifier), *here]))
            absent = ((f"refs/heads/b{n}", f"{n:040x}") for n in range(1, HOARDED_BRANCHES))
            state = self._sign(stranger, kinds.STATE, [("d", identifier), *absent])
            self._soon(partial(self._submit, state))

    def _fill_disk(self, _):
        world = self._world
        world.disk_is_low = True
        world.scheduler.after(
            self._random.choice((5, 40, 200)), partial(setattr, world, "disk_is_low", False)
        )

    def _discuss(self, identifier):
        about = RepoAddress(self._random.choice(self._owners[identifier]).pubkey, identifier)
        self._submit(
            self._sign(self._random.choice(PEOPLE), kinds.ISSUE, [("a", about.coordinate)])
        )

    def _resend(self, _):
        self._submit(self._random.choice(self._events))

    def _delete(self, _):
        event = self._random.choice(self._events[-6:])
        author = next(person for person in PEOPLE + CROWD if person.pubkey == event.pubkey)
        if self._maybe(0.1):
            self._submit(self._sign(author, kinds.VANISH, [("relay", "ALL_RELAYS")]))
        else:
            by_coordinate = event.coordinate and self._maybe(0.4)
            tag = ("a", event.coordinate) if by_coordinate else ("e", event.id)
            self._submit(self._sign(author, kinds.DELETION, [tag]))

    def _ban(self, identifier):
        random, event = self._random, self._random.choice(self._events[-8:])
        repo = RepoAddress(random.choice(self._owners[identifier]).pubkey, identifier)
        target = random.choice((key_target(event.pubkey), repo.coordinate, event.id))
        ban = Ban(target, "", 0.0, BY_COMMAND)
        self._world.view.ever_banned.add(target)
        self._ask(requests.Administer(SetBans(added=(ban,))))
        if self._maybe(0.7):
            lift = partial(self._ask, requests.Administer(SetBans(lifted=(ban,))))
            self._world.scheduler.after(random.choice((0, 1, 20, 100)), lift)

    def _remove_member(self, _):
        settings, leaving = self._world.settings, self._random.choice(PEOPLE)
        if settings.private and self._world.is_ready():
            self._leaving.add(leaving.npub)  # An earlier removal may still be on its way.
            others = tuple(npub for npub in settings.members if npub not in self._leaving)
            removed = partial(self._world.view.removed, leaving.pubkey)
            self._ask(requests.Reconfigure(replace(settings, members=others)), removed)
            last_word = self._sign(leaving, kinds.DELETION, [("e", self._events[-1].id)])
            self._world.scheduler.after(5, partial(self._submit, last_word))

    def _inquire(self, identifier):
        questions = (
            requests.Explain(),
            requests.GetDomain(self._random.choice(self._world.hosts.domains)),
            requests.GetRepositories(),
            requests.GetQueue(),
            requests.ListDomains(),
            requests.CountHeld(),
            requests.AwaitIdle(),
        )
        for question in self._random.sample(questions, 3):
            self._soon(partial(self._ask, question))

    def _operate(self, identifier):
        orders = {
            requests.EnqueueSync(identifier, self._random.choice((0.0, 3.0, 30.0))): 6,
            requests.HuntNow(identifier): 4,
            requests.RunUpkeep(): 4,
            requests.Realign(identifier): 2,
            requests.ServeStateless(): 2,
            requests.SkipDelays(): 1,
            requests.RemoveFromQueue(identifier): 1,
            requests.ClearAll(): 1,
        }
        (order,) = self._random.choices(list(orders), orders.values())
        if isinstance(order, requests.ClearAll):
            self._world.events.clearing = True
        self._ask(order)

    def _fail_writes(self, _):
        rates, part = self._world.failure_rate, self._random.choice(("store", "disk"))
        rates[part] = self._random.choice((0.3, 1))
        self._world.scheduler.after(
            self._random.choice((1, 8, 40)), lambda: rates.update({part: 0})
        )

    def _jump_clock(self, _):
        if self._maybe(0.5):  # The machine was suspended.
            self._world.scheduler.time += self._random.choice((10, 100, 500))
        else:
            self._world.shift_wall(self._random.choice((-3600, -90, 90, 3600)))

    def _restart(self, _):
        self._world.stop_cleanly()

    def _kill(self, _):
        self._world.kill_within(self._random.randint(1, 40))

    def _push_state(self, repo, event):
        there, signed = self._world.disk.repository(repo).refs(), dict(State.parse(event).refs)
        names = [name for name in {**there, **signed} if not name.startswith(NOSTR_REFS)]
        changed = sorted(name for name in names if there.get(name) != signed.get(name))
        if changed:
            self._push(repo, [RefUpdate(n, signed.get(n, ZERO_OID)) for n in changed], event)

    def _push(self, repo, updates, state=None):
        world, engine = self._world, self._world.engine

        def upload(permit):
            quarantine = Quarantine(world.disk, repo)
            quarantine.receive(update.new for update in permit.changes)
            world.stays.uploads.append(repo)
            yield self._random.choice((0, 0, 0.5, 8, 100))
            world.stays.uploads.remove(repo)
            if permit.changes and engine.ready and self._maybe(0.9):
                then = partial(finished, permit, quarantine, engine.clock.now())
                engine.ask(requests.FinishPush(permit.id, quarantine), then)
            else:
                give_up(permit, quarantine)

        def give_up(permit, quarantine):
            quarantine.discard()
            engine.ask(requests.AbortPush(permit.id))

        def begun(permit):
            if isinstance(permit, PushPermit):
                world.scheduler.spawn(upload(permit), lambda: engine.running)

        def finished(permit, quarantine, sent_at, error):
            if error is None:
                world.records.pushed(repo, updates, state)
                if state:
                    world.stays.renewed(repo, sent_at)
            else:
                give_up(permit, quarantine)

        refs = tuple(sorted(world.disk.repository(repo).refs().items()))
        self._ask(requests.BeginPush(repo, tuple(updates), refs), begun)

    def _submit(self, event):
        def answered(receipt):
            if isinstance(receipt, Receipt) and receipt.accepted and is_locked_out:
                raise Violation("leak", f"a former member's event {event.id[:8]} was taken")
            if isinstance(receipt, Receipt) and receipt.standing in (
                Standing.SERVED,
                Standing.HELD,
            ):
                self._world.events.acknowledged(event)
            elif isinstance(receipt, Receipt) and receipt.reason is Reason.RATE_LIMITED:
                self._world.events.found_no_room(event, was_served, "no room")
            elif isinstance(receipt, Receipt) and DISK_IS_LOW in receipt.message:
                self._world.events.found_no_room(event, was_served, "low disk")

        was_served = self._world.events.served_announcement_of(event)
        self._world.events.submitted[event.id] = event
        is_held_by_a_program = event.kind in kinds.GIT and self._maybe(0.05)
        origins = ARCHIVE_ORIGINS if self._world.settings.archive_all else ORIGINS
        origin = Origin.EMBEDDER if is_held_by_a_program else self._random.choice(origins)
        is_sent = origin in (Origin.CLIENT, Origin.PEER)
        is_locked_out = is_sent and event.pubkey in self._world.view.former_members
        if is_held_by_a_program:
            self._ask(requests.HoldEvent(event), answered)
        else:
            self._ask(requests.SubmitEvent(event, origin), answered)

    def _ask(self, request, then=lambda _: None):
        if self._world.is_ready():
            self._world.engine.ask(request, then)

    def _sign(self, author, kind, tags):
        """Some events are backdated or share a second, and a few name their own end."""
        wall = int(self._world.wall())
        if kind not in kinds.ERASERS and self._maybe(0.04):
            tags = [*tags, ("expiration", str(wall + self._random.choice((5, 100, 1000))))]
        created_at = wall - self._random.choice((0, 0, 0, 1, 100))
        self._events.append(author.sign(kind, tags, str(len(self._events)), created_at))
        return self._events[-1]

    def _commit(self, identifier):
        """An old commit, or a new one that reaches some hosts, sooner or later."""
        world, commits = self._world, self._commits[identifier]
        parent = self._random.choice(commits)
        if parent and self._maybe(0.15):
            return parent
        commits.append(world.disk.history.commit(parent))
        history = world.disk.history.reachable(commits[-1:])
        for domain in world.hosts.domains:
            if self._maybe(0.65):
                arrive = partial(world.hosts.commits[domain].update, history)
                world.scheduler.after(self._random.choice((0, 0, 0, 4, 50)), arrive)
        return commits[-1]

    def _urls(self):
        random, domains = self._random, self._world.hosts.domains
        count = random.choice((0, 1, 1, 2, 2, 3))
        return [
            f"https://{random.choice(domains)}/{random.choice('abc')}.git" for _ in range(count)
        ]

    def _soon(self, action):
        self._world.scheduler.after(self._random.choice((0, 0, 0, 1, 20)), action)

    def _maybe(self, chance):
        return self._random.random() < chance
