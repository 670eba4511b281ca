"""Each file format has a module or a folder here."""
