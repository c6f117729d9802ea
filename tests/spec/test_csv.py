import random

import numpy as np
import pytest

from dpcli.spec import limits
from dpcli.spec.csvfile import read_columns, read_matrix
from dpcli.spec.errors import BadInput


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        "hour,price\n0,-0.5\n1,1200.25\n",
        "\ufeffhour,price\r\n0,-0.5\r\n1,1200.25",
        "hour,price\r0,-0.5\r1,1200.25\r",
        "hour;price\n0;-0,5\n1;1200,25\n",
        "hour;price\n0;-0.5\n1;1200.25\n",
        "sep=;\nhour;price\n0;−0,5\n1;1.200,25\n",
        "hour\tprice\n0\t-0,5\n1\t1\xa0200,25\n",
        'hour,price\n0,-5e-1\n1,"1,200.25"\n',
        'hour,price\n"0","-0,5"\n"1","1200,25"\n',
        "Price\nExported 2024-01-02, by hour\n\n HOUR , Price \n0, -0.5\n\n,\n1, 1200.25\n\n",
        ',note,price,hour,\n,"a; b",-0.5,0,\n# a comment\n,"c\nd",1200.25,1,\n',
        "Preise in €\nhour,price\n0,-0.5\n1,1200.25\n".encode("cp1252"),
    ],
)
def test_every_way_of_saving_gives_the_same_numbers(text, saved):
    assert read_columns(saved(text), ["hour", "price"]).tolist() == [[0, -0.5], [1, 1200.25]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("price\n1,5\n2\n", [1.5, 2]),
        ("price\n1.234\n", [1.234]),
        ("a;price\n0;1,234\n", [1.234]),
        ("a;price\n0;1.234\n1;0.5\n", [1.234, 0.5]),
        ("a;price\n0;1.234\n1;0,5\n", [1234, 0.5]),
    ],
)
def test_decimal_marks(text, expected, saved):
    assert read_columns(saved(text), ["price"])[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("text", "line", "mention"),
    [
        ("a;price\n0;7\n1;1.234\n", 3, "thousands"),
        ('a,price\n0,"1,234"\n', 2, "thousands"),
        ("a;price\n0;1.5\n\n1;2,5\n", 4, "decimal mark"),
        ("a,price\n0,1,5\n", 2, "2 cells, not 3"),
        ("a,price\n0\n", 2, "2 cells, not 1"),
        ("a,price\n0,1\n1,\n", 3, "empty"),
        ('price\n1\n""\n2\n', 3, "empty"),
        ("a,price\n0,nan\n", 2, "missing"),
        ("a,price\n0,1\n\n0,inf\n", 4, "infinite"),
        ('a;price\n0;-1e999\n1;"2"\n', 2, "infinite"),
        ("a,price\n0,1_0\n", 2, "not a plain number"),
        ("a,price\n0,1\nTotal,1\n", 3, "total"),
        ("Title\na,prize\n0,1\n", 2, "did you mean 'prize'"),
        ("price,price\n0,1\n", 1, "2 columns"),
        ('price,note\n1,"a\n2,b\n', 3, "quotes"),
        ("a,price\n", 1, "no rows"),
        ("", None, "empty"),
        ("price\n1\n".encode("utf-16"), None, "UTF-8"),
        ("price\n" + "1," * limits.CSV_LINE, None, "at most"),
        ("price\n" + "1\n" * 10_000 + "x\n", 10_002, "'x'"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_faults_name_the_line_and_the_cause(text, line, mention, saved):
    with pytest.raises(BadInput) as caught:
        read_columns(path := saved(text), ["price"])
    (fault,) = caught.value.faults
    assert (fault.file, fault.line) == (str(path), line)
    assert mention in fault.message


def test_late_rows_settle_the_decimal_mark(saved):
    numbers = read_columns(saved("a;b\n" + "0;1.234\n" * 9000 + "0;0,5\n"), ["b"])
    assert (numbers[0, 0], numbers[-1, 0], len(numbers)) == (1234, 0.5, 9001)


def test_words(saved):
    path = saved("step,mode\n3,Worn\n4,0\n")
    numbers = read_columns(path, ["mode", "step"], words={"mode": ("new", "worn")})
    np.testing.assert_array_equal(numbers, [[1, 3], [0, 4]])


def test_a_matrix_past_the_limit_is_refused_unread(saved, monkeypatch):
    monkeypatch.setattr("dpcli.spec.limits.LIST_ENTRIES", 6)
    assert read_matrix(saved("a,b\n" + "1,2\n" * 3)).shape == (3, 2)
    with pytest.raises(BadInput, match="at most 6 entries"):
        read_matrix(saved("a,b\n" + "1,2\n" * 3 + "1,text\n"))


def test_names_that_differ_only_in_case(saved):
    assert read_columns(saved("V,v\n1,2\n"), ["v", "V"]).tolist() == [[2, 1]]
    with pytest.raises(BadInput, match="no column 'V'"):
        read_columns(saved("v\n1\n"), ["v", "V"])


@pytest.mark.parametrize(
    "text",
    [
        "0.5,1\n2,3\n",
        "0,5;1\n2;3\n",
        "Transitions\n\nlow\thigh\n0.5\t1\n2\t3\n",
        "from,low,high\nlow,0.5,1\nhigh,2,3\n",
        ",low,high\n0,0.5,1\n1,2,3\n",
        ",0.5,1,\n,2,3,\n",
    ],
)
def test_matrix(text, saved):
    assert read_matrix(saved(text)).tolist() == [[0.5, 1], [2, 3]]


@pytest.mark.parametrize("text", ["1\n2\n", "1,2\n", "price\n1\n2\n"])
def test_one_row_or_column_is_a_flat_list(text, saved):
    assert read_matrix(saved(text)).tolist() == [1, 2]


@pytest.mark.parametrize(
    "text", ["1,2\n3\n", "1O\n2\n", "x,1\n2,3\n", ",0,1\n0,5,6\n1,7,8\n", "a,b\n", "eur\n1,5\n2,5\n"]
)
def test_doubtful_matrices_are_refused(text, saved):
    with pytest.raises(BadInput):
        read_matrix(saved(text))


def test_random_text_gives_numbers_or_a_clean_error(saved):
    rng, read = random.Random(0), 0
    for _ in range(1500):
        path = saved(
            rng.choice(["", "a\n", "a,b\n"]) + "".join(rng.choices('1112,,;.\t\n\n\r "a-#', k=rng.randint(0, 12)))
        )
        for reader in (read_matrix, lambda path: read_columns(path, ["a"])[:, 0]):
            try:
                assert np.isfinite(reader(path)).all()
                read += 1
            except BadInput:
                pass
    assert read > 100
