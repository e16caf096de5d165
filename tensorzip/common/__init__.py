"""Types and checks that every layer uses."""
