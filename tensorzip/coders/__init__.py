"""The last step from values to bytes. Each is a codec by itself, and also a leaf of a tree of transforms."""
