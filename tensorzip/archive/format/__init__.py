"""The .tzip file: frames, then an index that names them. docs/archive-format.md has the bytes."""
