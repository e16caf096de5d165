"""`functools.cached_property` without the lock that Python 3.11 shares among instances, and that a fork can inherit."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:
    import functools
    from typing import Any, TypeVar

    Value = TypeVar("Value")

    class cached_property(functools.cached_property[Value]):
        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


__all__ = ["cached_property"]
