"""Stores experience and samples from it, without TensorFlow."""
