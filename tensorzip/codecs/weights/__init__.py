"""The fast coders for model weights, and the shortcut that sends floats to them with no search."""
