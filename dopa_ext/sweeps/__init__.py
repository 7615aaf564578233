"""Sweeps and searches train many runs, here or on a Ray cluster, and import no TensorFlow."""
