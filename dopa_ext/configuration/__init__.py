"""This package reads gin files, binds them, and tells which values are in force."""
