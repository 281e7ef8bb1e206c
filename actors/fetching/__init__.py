"""The half of the `PurgatoryActor` that gets objects. It knows URLs and hosts, but no events.

Start at `hunts.py`.
"""
