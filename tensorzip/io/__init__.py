"""Files and terminals: atomic writes, image files, and text that is safe to show."""
