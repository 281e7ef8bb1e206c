"""Commands to the engine: through a running server's socket, or on a stopped directory."""
