"""What the engine is doing, why an event waits, and what a repository used to be."""
