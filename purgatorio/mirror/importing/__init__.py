"""`purgatorio import`: a mirror of everything that another server has, from its own disk."""
