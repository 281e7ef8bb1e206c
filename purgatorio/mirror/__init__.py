"""`purgatorio mirror`: events in, verified bare repositories out."""
