"""A server that only its members can read (GRASP-08)."""
