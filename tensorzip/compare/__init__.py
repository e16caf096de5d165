"""Size and speed of tensorzip beside other formats, on the user's own files.

`inputs` reads the files, `methods`, `peers` and `lossy` list the contenders, `measure` times them, and `table` and
`plot` show the result.
"""
