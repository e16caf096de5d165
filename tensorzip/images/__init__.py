"""Image files and colour profiles."""
