"""NIP-34: what git events mean, and who may sign them."""
