"""Other people's tensor files, one module a format. Each tells its own files by their first bytes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
