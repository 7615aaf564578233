"""Environment factories, space adapters and the batched environment. No TensorFlow."""
