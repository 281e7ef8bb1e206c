"""The `PurgatoryActor` and its state. All but `actor` is plain code, without threads or I/O."""
