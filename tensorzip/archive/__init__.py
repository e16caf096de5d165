"""The .tzip file: frames, then an index that names them. docs/format.md has the bytes."""
