"""Reducing images to a palette."""
