"""Size and speed of tensorzip beside gzip, zlib and PNG, on the user's own files.

`inputs` reads the files, `methods` and `lossy` list the contenders, `measure` times them, and `table` and `plot` show
the result.
"""
