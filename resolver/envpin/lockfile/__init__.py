"""A lock as a value, and one module for each of its formats."""
