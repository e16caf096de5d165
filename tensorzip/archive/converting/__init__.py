"""From one file format to another."""
