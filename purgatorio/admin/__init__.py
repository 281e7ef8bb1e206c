"""The operator's controls. Each works through the engine's messages, and logs who acted."""
