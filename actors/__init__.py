"""The actors, each beside the plain state that it alone owns. `system` wires them."""
