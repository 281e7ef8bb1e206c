"""An independent client library as the other end."""

import asyncio
from datetime import timedelta

import nostr_sdk as sdk

PATIENCE = timedelta(seconds=30)


def test_publishing_querying_and_authenticating(server, alice, url):
    keys = sdk.Keys.generate()
    about = sdk.Tag.parse(["a", alice.coordinate("demo")])

    def issue(content, *tags):
        return sdk.EventBuilder(sdk.Kind(1621), content).tags(list(tags)).sign_with_keys(keys)

    async def session():
        client = sdk.Client(sdk.NostrSigner.keys(keys))
        await client.add_relay(sdk.RelayUrl.parse(server.ws))
        assert (await client.try_connect(PATIENCE)).success
        try:
            plain = issue("naïve \u2028 \x01 🙂", about)
            protected = issue("mine alone", about, sdk.Tag.parse(["-"]))
            for event in (plain, protected):
                assert (await client.send_event(event)).success
            (refusal,) = (await client.send_event(issue("unrelated"))).failed.values()
            assert refusal.startswith("blocked: ")

            own = sdk.Filter().author(keys.public_key())
            found = (await client.fetch_events(own, PATIENCE)).to_vec()
            assert {event.content() for event in found} == {plain.content(), protected.content()}
            assert all(event.verify() for event in found)
            relay = await client.relay(sdk.RelayUrl.parse(server.ws))
            assert await relay.count_events(own, PATIENCE) == 2
        finally:
            await client.shutdown()

    asyncio.run(session())


def test_the_information_document_parses(server):
    document = server.get("/", {"Accept": "application/nostr+json"}).data.decode()
    assert "Purgatorio" in sdk.RelayInformationDocument.from_json(document).as_json()
