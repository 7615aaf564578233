"""Dopamine's gin files and agent protocol, translated into ours."""
