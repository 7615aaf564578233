"""Experience storage and sampling. No TensorFlow."""
