from . import nested, protos, zips

__all__ = ["nested", "protos", "zips"]
