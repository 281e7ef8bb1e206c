"""How to reach each format from the one before: a script, then a function, in one transaction.

A released migration never changes, so each spells out its own tables.
"""

from purgatorio.store.migrations import format_2

MIGRATIONS = {2: (format_2.SCRIPT, format_2.finish)}
