"""Immutable dataclasses that are quick to define.

`dataclass(frozen=True)` compiles six methods for each class, which for all of dp's is a tenth of a short solve. These
share all but `__init__`.
"""

from dataclasses import FrozenInstanceError, dataclass, field
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def unique_record(cls: type[T]) -> type[T]:
    """Equal only to itself."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # else one is made from its signature
    return _with(dataclass(eq=False, repr=False)(cls), __setattr__=_set_once, __repr__=_shown)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: type[T]) -> type[T]:
    """Equal to another with equal fields."""
    return _with(unique_record(cls), __eq__=_equal, __hash__=lambda self: hash(_fields(self)))


def _with(cls: type[T], **methods: Any) -> type[T]:
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])
    return cls


def _fields(self: Any) -> tuple[Any, ...]:
    return tuple([getattr(self, name) for name in self.__dataclass_fields__])


def _set_once(self: Any, name: str, value: Any) -> None:
    if name in self.__dict__:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")
    self.__dict__[name] = value


def _equal(self: Any, other: Any) -> bool:
    return type(self) is type(other) and _fields(self) == _fields(other)


def _shown(self: Any) -> str:
    return (
        f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self.__dataclass_fields__)})"
    )
