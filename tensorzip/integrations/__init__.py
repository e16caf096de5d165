"""tensorzip as a codec of other libraries, which find it through entry points."""
