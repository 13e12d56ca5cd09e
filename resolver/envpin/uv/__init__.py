"""Run uv, and read what it says."""
