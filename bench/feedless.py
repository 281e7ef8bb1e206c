"""Our command with the feed's writes taken out, as a baseline. No setting does that."""

from unittest.mock import patch

from purgatorio.cli import main
from purgatorio.store.feed_writer import FeedWriter

if __name__ == "__main__":
    with patch.object(FeedWriter, "_append", lambda *_: 0):
        main()
