"""One column of a data file: by heading, by position, and with gaps."""

import random
import re

import numpy as np
import pytest
import yaml

from dpcli.spec.csvfile import read_columns, read_matrix, read_series
from dpcli.spec.errors import BadInput

UNSPLIT = "TOWN.TXT\tA Schedule\nTest Time, secs Target Speed, mph\n0\t3\n1\t4.5\n"


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "data.csv").write_text(text, encoding="utf-8")
        return tmp_path / "data.csv"

    return save


def fault(path, *arguments):
    with pytest.raises(BadInput) as caught:
        read_series(path, *arguments)
    return caught.value.faults[0]


@pytest.mark.parametrize(
    "text",
    [
        "t,v\ns,m/s\n0,3\n1,4.5\n",
        "t;v\n[s];[-]\nI4;F8.2\n0;3\n1;4,5\n",
        "t,v\ns,-\n0,3\n1,4.5\n",
        "t,v\ns,\n0,3\n1,4.5\n",
        "t,v\n,MW\n0,3\n1,4.5\n",
        "day,v\nYYYY-MM-DD,1000 m3\n2024-01-01,3\n2024-01-02,4.5\n",
        "month,v\nunit,MW\nJan,3\nFeb,4.5\n",
        "#\n# note\nsite\tv\tcode\n5s\t14n\t10s\nUSGS\t3\tA\nUSGS\t4.5\tA:e\n",
        "Station,1234\nt,v\n0,3\n1,4.5\n",
        "Speeds, 2024, by second\nt,v\n0,3\n1,4.5\n",
    ],
)
def test_titles_units_and_formats_are_not_data(saved, text):
    assert read_series(saved(text), "v").tolist() == read_series(saved(text), 1).tolist() == [3, 4.5]
    assert read_columns(saved(text), ["v"]).tolist() == [[3], [4.5]]


@pytest.mark.parametrize(
    "text",
    [
        "t,v\n0,Ice\n1,4\n",
        "t,v\n2024-01-01,Ice\n2024-01-02,4\n",
        "t,v\nJan 2024,Ice\nFeb 2024,4\n",
        "t,v\nJan,Ice\nFeb,4\n",
        "t,v\nJan,-\nFeb,4\n",
        "v\n1O\n4\n",
        "v\n5 kW\n4\n",
        "v\n#DIV/0!\n4\n",
        "v\nN/A\n4\n",
        "V\nt,eur\n0,5\n",
    ],
)
def test_a_bad_first_row_is_not_skipped_as_units(saved, text):
    assert fault(saved(text), "v").line == 2


@pytest.mark.parametrize(
    "text",
    [
        "0\t0\n1\t0\n2\t0\n3\t7\n",
        "2\n3\n4\n",
        "t,v\n0,1\n1,2\n2,3\n",
        "2024-01-01,2\n2024-01-02,3\n",
        "Jan,2\nFeb,3\n",
        "0,1\nx,2\n2,3\n",
    ],
)
def test_a_row_of_data_is_never_the_header(saved, text):
    assert "position" in fault(saved(text), "2").message


@pytest.mark.parametrize(
    ("text", "name"),
    [("t,0.1,0.5\n0,9,3\n1,9,4\n", "0.5"), ("land,2023,2024\nA,9,3\nB,9,4\n", "2024"), (",0,1\n0,9,3\n1,9,4\n", "1")],
)
def test_a_heading_may_be_a_number(saved, text, name):
    assert read_series(saved(text), name).tolist() == [3, 4]
    assert "may be a header or data" in fault(saved(text), 2).message


@pytest.mark.parametrize(
    ("text", "position"),
    [
        ("0\t3\n1\t4.5\n", 1),
        ("0;3\n1;4,5\n", 1),
        ("3\n4.5\n", 0),
        ("Speeds, 2024\n3\n4.5\n", 0),
        ("Jan,3\nFeb,4.5\n", 1),
        ("t,v,note\n0,3\n1,4.5,late\n", 1),
        (UNSPLIT, 1),
    ],
)
def test_position(saved, text, position):
    assert read_series(saved(text), position).tolist() == [3, 4.5]


@pytest.mark.parametrize("text", ["v\n1,5\n2,5\n", "1,5\n2\n", "2\n3\n1,5\n"])
def test_position_does_not_cut_a_number_at_its_comma(saved, text):
    assert "decimal commas" in fault(saved(text), 0).message


@pytest.mark.parametrize("name", ["mph", "Test Time", "Target Speed", "Test Time, secs Target Speed, mph"])
def test_a_header_that_does_not_split_points_to_position(saved, name):
    message = fault(saved(UNSPLIT), name).message
    assert "position" in message and "did you mean" not in message and "numbers under" not in message


def test_every_suggested_name_works(saved):
    long = "Day-ahead Price " * 6 + "[EUR/MWh]"
    path = saved(f'day,"Price,\nnet",it\'s\\x,twice,twice,note,{long},a\xa0b\nMon,1,2,3,4,ok,5,6\n')
    message = fault(path, "price net").message.partition(";")[2]
    names = [yaml.safe_load(quoted) for quoted in re.findall(r"'(?:[^']|'')*'", message)]
    assert [read_series(path, name).item() for name in names] == [1, 2, 5, 6, 1]


@pytest.mark.parametrize("mark", ["", "N/A", "NaN", "-", " n/a ", '""'])
@pytest.mark.parametrize(
    ("missing", "expected"),
    [("skip", [1, 7]), ("previous", [1, 1, 1, 7]), ("linear", [1, 3, 5, 7]), (0.0, [1, 0, 0, 7])],
)
def test_missing(saved, mark, missing, expected):
    path = saved(f"t,v\n0,1\n1,{mark}\n\n2,{mark}\n3,7\n")
    assert read_series(path, "v", missing).tolist() == read_series(path, 1, missing).tolist() == expected
    assert (fault(path, "v").line, "missing: skip" in fault(path, "v").message) == (3, True)
    if mark:
        path = saved(f"v\n1\n{mark}\n{mark}\n7\n")
        assert read_series(path, "v", missing).tolist() == read_matrix(path, missing).tolist() == expected


@pytest.mark.parametrize("text", ["0,\n1,4\n", "Jan,-\nFeb,4\n", "t,v\ns,m\n0,N/A\n1,4\n", "NaN\n4\n"])
def test_a_gap_in_the_first_row_keeps_its_place(saved, text):
    assert read_series(saved(text), int("," in text), 9.0).tolist() == [9, 4]


@pytest.mark.parametrize(
    ("text", "missing", "line", "words"),
    [
        ("t,v\n0,\n1,4\n", "previous", 2, "before"),
        ("t,v\n0,4\n1,\n", "linear", 3, "after"),
        ("t,v\n0,\n1,\n", "skip", 2, "every row"),
        ("t,v\n0,4\n1,Ice\n", "skip", 3, "not a plain number"),
        ("t,v\n0,4\nSource: a survey,\n", "previous", 3, "note"),
        ("v\n1\n\n3\n", "linear", 3, "write NaN"),
    ],
)
def test_gaps_that_cannot_be_filled(saved, text, missing, line, words):
    found = fault(saved(text), "v", missing)
    assert (found.line, words in found.message) == (line, True)


def test_gaps_of_a_matrix_are_filled_down_its_columns(saved):
    path = saved("a,b\n1,10\n-,20\n3,-\n4,40\n")
    assert read_matrix(path, "linear").tolist() == [[1, 10], [2, 20], [3, 30], [4, 40]]
    assert read_matrix(path, "skip").tolist() == [[1, 10], [4, 40]]


def test_random_layouts_give_the_series_that_was_written(saved):
    rng = random.Random(0)
    for _ in range(150):
        count, separator = rng.choice([3, 20, 700]), rng.choice(",;\t|")
        values = np.array([rng.randint(-900, 900) / 4 for _ in range(count)])
        known = [i for i in range(count) if i in (0, count - 1) or rng.random() < 0.7]
        stamp = rng.choice(["{}", "2024-01-01 {}:00", "Q{}"])
        cells = [str(x) if i in known else rng.choice(["", "N/A", "NaN", "-"]) for i, x in enumerate(values)]
        rows = [["A title"]] * rng.randint(0, 2) + [["t", "v", "flag"]] + [["h", "m3/s", ""]] * rng.randint(0, 2)
        rows += [[stamp.format(i), cell.replace(".", ".,"[separator == ";"]), "A"] for i, cell in enumerate(cells)]
        path = saved("".join(separator.join(row) + "\n" for row in rows))
        expected = {
            "skip": values[known],
            "previous": values[np.maximum.accumulate(np.isin(range(count), known) * np.arange(count))],
            "linear": np.interp(range(count), known, values[known]),
        }
        missing = rng.choice(list(expected))
        np.testing.assert_allclose(read_series(path, rng.choice(["v", 1]), missing), expected[missing])


def test_random_text_gives_numbers_or_a_clean_error(saved):
    rng, read = random.Random(1), 0
    for _ in range(1000):
        body = "".join(rng.choices('1112,,;.\t\n\n\r "a-#', k=rng.randint(0, 14)))
        path, missing = saved(rng.choice(["", "a\n", "a,b\n"]) + body), rng.choice([None, "skip", "linear", 0.0])
        for column in ("a", "1", 0, 1, None):
            try:
                numbers = read_matrix(path, missing) if column is None else read_series(path, column, missing)
            except BadInput:
                continue
            assert numbers.size and np.isfinite(numbers).all()
            read += 1
    assert read > 200
