"""A whole file or folder, kept byte for byte."""
