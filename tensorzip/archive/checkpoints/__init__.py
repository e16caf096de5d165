"""The last checkpoints of a training run, which are copied at once and written in the background."""
