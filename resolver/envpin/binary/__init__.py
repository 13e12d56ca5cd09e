"""Read ELF, PE and fatbin files, and the symbols in them."""
