"""Recorded experience, read as the transitions that an agent stores. It needs no TensorFlow."""
