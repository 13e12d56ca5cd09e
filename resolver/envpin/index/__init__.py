"""Package indexes: the user's settings, HTTP, listings, and archives read by byte range."""
