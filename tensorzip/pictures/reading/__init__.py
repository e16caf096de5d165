"""Image files, their orientation and their colour profiles."""
