"""The Runner, its configuration and its run folder."""
