#!/usr/bin/env python3
"""The `purgatorio` command, from a checkout."""

import sys

if __name__ == "__main__":
    try:
        from purgatorio.cli import main

        main()
    except ImportError as error:
        hint = "run `./dev purgatorio`, which installs what it needs, or `pip install .`"
        print(f"run.py: {error}; with Python 3.11 or later, {hint}", file=sys.stderr)
        sys.exit(2)
