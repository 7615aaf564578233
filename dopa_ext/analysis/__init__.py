"""Reading runs, statistics and plots. No TensorFlow."""
