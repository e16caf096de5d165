"""A chunk as what sets it apart from the same box of a base checkpoint."""
