"""Posting the change feed to the receivers that the operator names."""
