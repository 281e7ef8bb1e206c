"""The actor system.

Three actors are its heart: `purgatory.py`, `throttle.py` and `worker.py`. The first has two
halves, `holding/` and `fetching/`, which meet in `between.py`. Its `care/` looks after
the repositories. `system.py` starts them all.
"""
