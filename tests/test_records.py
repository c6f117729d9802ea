from dataclasses import FrozenInstanceError, replace

import pytest

from dpcli.records import record, unique_record


@record
class Cell:
    low: float
    high: float = 1.0


@unique_record
class Axis:
    count: int


def test_a_record_is_a_value():
    assert Cell(0) == Cell(0, 1) != replace(Cell(0), high=2) and len({Cell(0), Cell(0)}) == 1
    assert repr(Cell(0)) == "Cell(low=0, high=1.0)" and Axis(3) != Axis(3)


def test_a_field_cannot_change():
    with pytest.raises(FrozenInstanceError):
        Cell(0).high = 2
