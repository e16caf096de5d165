"""Objects behind URLs. These modules need the `urls` extra, so they are imported only once a URL is met."""

try:
    import fsspec  # noqa: F401
except ImportError as error:
    raise ImportError("a URL needs the urls extra: pip install 'tensorzip[urls]'") from error
