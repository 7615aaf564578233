"""Many runs: their plan, and running them here or on a Ray cluster. No TensorFlow."""
