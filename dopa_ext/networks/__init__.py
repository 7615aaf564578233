"""Layers, torsos and heads."""
