"""From a path, a stream or a folder in any format to its tensors."""
