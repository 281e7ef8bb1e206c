#!/usr/bin/env python3
"""The `purgatorio` command, from a checkout."""

from purgatorio.cli import main

if __name__ == "__main__":
    main()
