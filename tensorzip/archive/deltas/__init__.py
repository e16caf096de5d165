"""A delta's base: where it is, and which of its tensors predicts which."""
