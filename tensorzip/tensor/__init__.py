"""One tensor: its chunks, the frame around them, and indexing."""
