"""A training state as a JSON tree and flat tensors, and which of those are an optimizer's."""
