"""Which releases of a package have a name. It is read from their files, and none of their code is run."""
