"""Keys and signatures at the edges of the curve, against an independent library."""

import subprocess
import sys
from itertools import pairwise

import nostr_sdk
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from purgatorio import Refused
from purgatorio.nostr.event import event_hash
from purgatorio.testing import Signer

FIELD = 2**256 - 2**32 - 977
ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141


@given(st.integers(1, ORDER - 1))
def test_a_secret_gives_the_same_key_as_in_nostr_sdk(number):
    signer = Signer(number.to_bytes(32).lstrip(b"\0"))
    assert signer.secret == number.to_bytes(32)
    assert signer.pubkey == nostr_sdk.Keys.parse(signer.secret.hex()).public_key().to_hex()
    assert nostr_sdk.Event.from_json(signer.sign(1).to_json().decode()).verify()


@pytest.mark.parametrize("secret", [b"", bytes(32), ORDER.to_bytes(32), b"\1" * 33])
def test_an_impossible_secret_is_named(secret):
    with pytest.raises(ValueError, match="a secret key is"):
        Signer(secret)


@pytest.mark.parametrize("x", [0, 5, FIELD, FIELD + 1])
def test_a_pubkey_off_the_curve_is_named(x):
    pubkey = f"{x:064x}"
    event_id = event_hash(pubkey, 0, 1, (), "").hex()
    with pytest.raises(Refused, match="the pubkey is not a point on the curve"):
        replace(Signer().sign(1, created_at=0), id=event_id, pubkey=pubkey).verify()


def test_no_altered_signature_verifies():
    signer = Signer()
    event = signer.sign(1)
    r, s = event.sig[:64], event.sig[64:]
    flipped = (f"{int(event.sig, 16) ^ 1 << bit:0128x}" for bit in range(512))
    out_of_range = (f"{FIELD:064x}{s}", f"{r}{ORDER:064x}")
    negated = f"{r}{ORDER - int(s, 16):064x}"
    for signature in (*flipped, *out_of_range, negated, signer.sign(7).sig):
        with pytest.raises(Refused, match="the signature does not verify"):
            replace(event, sig=signature).verify()


@pytest.mark.parametrize("flags", [["-W", "error"], []], ids=["always", "as under pytest"])
def test_a_program_whose_warnings_are_errors_ends_well(flags):
    program = """
import contextlib, warnings
with warnings.catch_warnings(action="error"):
    from purgatorio.testing import Signer
    Signer().sign(1).verify()
    with contextlib.suppress(UserWarning):
        warnings.warn("something else")
"""
    done = subprocess.run([sys.executable, *flags, "-c", program], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_of_two_versions_signed_in_turn_the_later_wins():
    signer = Signer()
    versions = [signer.sign(30618, [("d", "poem")], str(number)) for number in range(20)]
    assert all(later.outranks(earlier) for earlier, later in pairwise(versions))
    assert signer.sign(30618, [("d", "other")]).created_at < versions[-1].created_at


def test_a_deletion_covers_the_versions_signed_before_it_and_none_after():
    signer = Signer()
    *_, before = (signer.sign(30617, [("d", "poem")]) for _ in range(20))
    deletion = signer.sign(5, [("a", before.coordinate)])
    assert before.created_at <= deletion.created_at < signer.sign(30617, [("d", "poem")]).created_at


def test_tags_given_as_a_mapping_are_refused():
    with pytest.raises(Refused, match="tags must be a list"):
        Signer().sign(30618, {"d": "poem"})
