"""A run's folder: checkpoints, history, events and the lock."""
