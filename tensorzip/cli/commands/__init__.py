"""One module for each command, with DESCRIPTION, EXAMPLES, `add_arguments` and `run`."""
