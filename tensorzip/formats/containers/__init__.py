"""What several formats are built of: zip files, protocol buffers, and nested dicts and lists."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
