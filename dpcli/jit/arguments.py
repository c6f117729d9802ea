"""A kernel's arguments, declared once in typed groups for both the host and the kernel.

    class Scaling(Arguments):
        table: Reals = Reals()
        factor: Real = Real(default=1.0)

The host binds `Scaling(table=x)`, and while a kernel is traced `Scaling.factor` is a lane. A name that is unknown or
left out is an error, both to the type checker and when the program runs.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, dataclass_transform, overload

from dpcli.jit.lanes import Lane
from dpcli.jit.memory import Buffer, buffer, scalar
from dpcli.jit.trace import ACTIVE, BOOL, F64, I8, I32, I64, Slot

Host = TypeVar("Host")
Traced = TypeVar("Traced")
REQUIRED: Any = object()


class Field(Generic[Host, Traced]):
    def __init__(self, *, default: Host = REQUIRED) -> None:
        self.default = default

    def __set_name__(self, group: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, group: type) -> Traced: ...

    @overload
    def __get__(self, instance: object, group: type) -> Host: ...

    def __get__(self, instance: object, group: type) -> Host | Traced:
        """An instance holds its own values, so only the class is ever asked."""
        return self.traced(Slot(group, self._name))

    if TYPE_CHECKING:

        def __set__(self, instance: object, value: Host) -> None: ...

    def traced(self, slot: Slot) -> Traced:
        raise NotImplementedError


class _Scalar(Field[Host, Lane]):
    kind: ClassVar[str | None] = None

    def traced(self, slot: Slot) -> Lane:
        return scalar(slot, self.kind)


class Real(_Scalar[float]):
    """In the kernel's precision."""


class Flag(_Scalar[bool]):
    kind = BOOL


class Int(_Scalar[int]):
    kind = I32


class Long(_Scalar[int]):
    kind = I64


class Reals(Field[Any, Buffer]):
    """A contiguous array in the kernel's precision. With the default None it may be left out; see `Buffer.is_given`."""

    kind: ClassVar[str | None] = None

    def traced(self, slot: Slot) -> Buffer:
        return buffer(slot, self.kind)


class Stored(Reals):
    """In the precision that the target's tables are stored in."""

    def traced(self, slot: Slot) -> Buffer:
        return buffer(slot, ACTIVE.get().target.stored)


class Doubles(Reals):
    kind = F64


class Bytes(Reals):
    kind = I8


class Ints(Reals):
    kind = I32


class Longs(Reals):
    kind = I64


class Each(Field[Sequence[Host], Callable[[int], Traced]]):
    """A sequence of arguments, such as one for each axis. A kernel calls it with a position."""

    def __init__(self, item: Field[Host, Traced]) -> None:
        super().__init__()
        self._item = item

    def traced(self, slot: Slot) -> Callable[[int], Traced]:
        return lambda position: self._item.traced(slot._replace(position=position))


@dataclass_transform(
    kw_only_default=True, field_specifiers=(Real, Flag, Int, Long, Reals, Stored, Doubles, Bytes, Ints, Longs, Each)
)
class Arguments:
    """Immutable. A subclass of a group is another group, with the same fields."""

    defaults: ClassVar[dict[str, Any]] = {}
    _needed: ClassVar[list[str]] = []

    def __init_subclass__(cls) -> None:
        cls.defaults = cls.defaults | {name: f.default for name, f in vars(cls).items() if isinstance(f, Field)}
        cls._needed = [name for name, default in cls.defaults.items() if default is not None]

    def __init__(self, **given: Any) -> None:
        values = vars(self)
        values |= self.defaults
        values |= given
        if len(values) > len(self.defaults):
            raise TypeError(f"{type(self).__name__} has no argument {sorted(given.keys() - self.defaults.keys())}")
        for name in self._needed:
            if values[name] is REQUIRED or values[name] is None:
                raise TypeError(f"{type(self).__name__} needs the argument {name}")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def changed(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)
