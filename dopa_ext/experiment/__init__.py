"""This package holds the Runner, which builds a run, and the loop that trains it."""
