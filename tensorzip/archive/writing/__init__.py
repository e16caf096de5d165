"""From the caller's tensors and a path or a stream to a writer of the format."""
