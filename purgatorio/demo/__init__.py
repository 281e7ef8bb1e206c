"""`purgatorio demo`: the real engine against real git hosts on loopback."""
