"""Holds our agents to their references' own code, on the same weights, batches and draws."""
