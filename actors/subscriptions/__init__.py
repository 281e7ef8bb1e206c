"""A subscriber's end of the notices: live from the engine, or read back from the change feed."""
