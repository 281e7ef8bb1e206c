"""A secret key that is pasted in the wrong place reaches no error and no log."""

import pytest

from purgatorio.nostr.bech32 import encode
from tests.admin.conftest import run, serving
from tests.support.cli import purgatorio
from tests.support.events import Author

NSEC = encode("nsec", Author().secret)


@pytest.mark.parametrize(
    "line",
    [
        "{}",
        "bans {}",
        "ban --from {}",
        "changes --after {}",
        "mirror {}",
        "mirror - --auth-key-file {}",
        "serve --private --members {}",
        "serve --max-peers {}",
    ],
)
def test_an_error_names_it_without_repeating_it(tmp_path, line):
    done = purgatorio(*line.format(NSEC).split(), cwd=tmp_path)
    assert done.returncode == 2 and "[a secret key]" in done.stderr
    assert NSEC[5:20] not in done.stdout + done.stderr


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_so_does_the_log(tmp_path, alice, log_format):
    with serving(tmp_path / "data", log_format=log_format) as server:
        run(server.data, "ban", alice.npub, "--reason", f"published {NSEC}")
    assert "published [a secret key]" in server.log and NSEC[5:20] not in server.log
