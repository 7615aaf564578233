"""The Runner and its loop."""
