"""How to reach each format from the one before. `database.py` runs them.

A released migration never changes, so it must spell out its own tables once a later format exists.
"""
