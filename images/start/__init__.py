"""The start check's side in a project's environment. It needs Python 3.7, and imports nothing from envpin."""
