"""The half that holds events: admission, authority, release, expiry, deletion and pushes.

An event comes in at `intake.py`. What is decided lies in `rules/`, and `round.py` carries it out.
"""
