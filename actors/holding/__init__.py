"""The half that holds events: admission, authority, release, expiry, deletion and pushes.

Start at `holding.py`. What is decided lies in `rules/`, and `round.py` carries it out.
"""
