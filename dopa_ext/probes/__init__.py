"""Tiny tasks whose answers are known, which tell whether an agent is right."""
