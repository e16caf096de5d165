"""Other people's tensor files, one module a format. Each tells its own files by their first bytes."""
