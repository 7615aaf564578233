"""This package reads recorded data as transitions for an agent. It needs no TensorFlow."""
