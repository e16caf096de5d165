"""Palette images and animations as PNG and GIF files."""
