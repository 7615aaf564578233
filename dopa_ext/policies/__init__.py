"""Using a trained run: load, score, film and export its policy."""
