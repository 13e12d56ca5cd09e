"""Bring a project up: check that it starts, and repair its lock until it does."""
