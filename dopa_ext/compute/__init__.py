"""Devices, compilation, seeded draws, and every trick for speed."""
