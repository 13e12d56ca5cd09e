"""Install a lock."""
