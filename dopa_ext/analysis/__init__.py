"""Reports read runs, compute statistics and draw plots, and import no TensorFlow."""
