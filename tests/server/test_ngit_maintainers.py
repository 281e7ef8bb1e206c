"""Our maintainers beside those that the real client confirms, for generated announcements.

`NGIT_SEEDS=0:500` asks for more sets than the usual few.
"""

import json
import os
import random

import pytest

from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.authority import maintainers_by_owner
from tests.peers.relay import OddRelay
from tests.server.test_ngit import User, has_roles
from tests.support.events import Author
from tests.support.netns import loopback_only

pytestmark = pytest.mark.skipif(not has_roles(), reason="ngit 3 is not on the PATH")

SEEDS = range(*map(int, os.environ.get("NGIT_SEEDS", "0:15").split(":")))
PEOPLE = [Author() for _ in range(5)]
OWNER = PEOPLE[0]
OPEN = [(), (), ("10",), ("30",), ("10", "20", "30"), ("+10",)]
OTHER = [("10", "20"), ("10", "20"), ("10", "defer"), ("10", "defer"), ("10", "20", "30", "defer")]
OTHER += [("defer",), ("10", "defer", "30"), ("soon",), ("-1",), ("",), (str(2**64),)]


def generate(chance):
    """The tags of everyone who announces. Most name each other, so that teams do form."""

    def spell(one):
        return chance.choice(
            [one.pubkey] * 12 + [one.pubkey.upper(), one.npub, f"nostr:{one.npub}"]
        )

    def role(letter, one):
        return letter, spell(one), *chance.choice(OPEN if chance.random() < 0.8 else OTHER)

    lead, plainness = chance.choice([None, OWNER, *PEOPLE[:2]]), chance.choice([0, 0.3, 0.7])
    found = {}
    for author in (one for one in PEOPLE if one is OWNER or chance.random() < 0.85):
        named = chance.sample(PEOPLE, chance.randint(1, 4))
        tags = [("maintainers", *map(spell, part)) for part in (named[:3], named[3:]) if part]
        if chance.random() >= plainness:
            others = named + [author] * chance.randint(0, 1)
            tags += [role(chance.choice("mmmmmo"), one) for one in others]
            leads = chance.choice([[lead]] * 6 + [[], chance.sample(PEOPLE, 1), named[:2]])
            tags += [role("M", one) for one in leads if one]
        chance.shuffle(tags)
        found[author] = tags
    return found


def is_plain(tags):
    return all(tag[0] == "maintainers" for tag in tags)


def confirmed_by_ngit(user, relay, identifier, tags):
    """None if ngit refuses to show the repository, since its owner is no maintainer."""
    relay.events = [one.announce(identifier, relays=[relay.ws], tags=tags[one]) for one in tags]
    user.git("config", "remote.origin.url", f"nostr://{OWNER.npub}/{identifier}")
    shown = user.attempt("ngit", "repo", "--json").stdout
    npubs = json.loads(shown).get("confirmed_maintainers")
    if npubs is None:
        assert "no longer a confirmed maintainer" in shown
        return None
    return {one for one in PEOPLE if one.npub in npubs}


def answers(members, tags):
    """ngit wants the answer that we waive between plain announcements. These supply it."""
    return {
        one: [*tags.get(one, ()), ("maintainers", member.pubkey)]
        for member in PEOPLE
        if member in members and is_plain(tags[member])
        for one in PEOPLE
        if one not in members and is_plain(tags.get(one, ()))
        if any(key in str(tags[member]).lower() for key in (one.pubkey, one.npub))
    }


@loopback_only
def test_we_agree_with_ngit_on_generated_announcements(tmp_path):
    with OddRelay() as relay:
        user = User(tmp_path / "reader", relay)
        user.git("init", "--quiet")
        user.commit("first")
        for seed in SEEDS:
            tags = generate(random.Random(seed))
            events = [one.announce("x", tags=tags[one]) for one in tags]
            siblings = {event.pubkey: Announcement.parse(event) for event in events}
            ours = maintainers_by_owner(siblings)[OWNER.pubkey]
            for attempt in range(len(PEOPLE)):
                theirs = confirmed_by_ngit(user, relay, f"set-{seed}-{attempt}", tags)
                if not (missing := answers(theirs or (), tags)):
                    break
                tags |= missing
            if theirs is None:
                assert OWNER.pubkey not in ours, f"seed {seed}"
            else:
                assert ours == {one.pubkey for one in theirs}, f"seed {seed}"
