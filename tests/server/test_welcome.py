"""What a server says as it starts."""

from purgatorio.server.serving import welcome
from purgatorio.settings import Settings


def test_a_private_servers_hint_keeps_ngit_off_every_public_relay(tmp_path):
    text = welcome(Settings(data=tmp_path, private=True, domain="git.example.org"))
    for name in ("RELAY_DEFAULT", "RELAY_ANNOUNCEMENT_INDEXER", "GRASP_DEFAULT"):
        assert f"NGIT_{name}_SET=wss://git.example.org" in text
