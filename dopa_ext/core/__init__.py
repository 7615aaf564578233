"""This package holds the types and helpers that every other package uses."""
