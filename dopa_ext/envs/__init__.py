"""This package makes, checks and steps environments. It needs no TensorFlow."""
