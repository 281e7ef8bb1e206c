"""Looking after what is hosted: repairs, upkeep and the operator's takedowns."""
