"""The .tzip file: frames, then an index that names them. docs/format/archive.md has the bytes."""
