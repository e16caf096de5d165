"""Writing standard PNG files."""
