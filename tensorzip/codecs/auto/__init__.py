"""The automatic codec: a search for the tree of steps that makes a chunk smallest."""
