import csv
import io
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.core.errors import OrchError
from orchestrator.inputs.tables import Table, read_list, read_table
from tests.inputs.fuzzing import seeded, soup


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "input"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


@pytest.mark.parametrize("wanted", [{"sample", "dose"}, {"dose", "print"}, {"smaple"}, set()])
@pytest.mark.parametrize(
    "text",
    [
        "sample,dose\na,007\nb,1e3\n",
        "sample;dose\r\na;007\r\nb;1e3",
        "\ufeff Sample \t DOSE\ra\t007\rb\t1e3\r",
        "\n,\nsample,dose\n\na,007\n , \nb,1e3\n\n\n",
        "Run 7\n\nsample,dose\na,007\nb,1e3\n",
        "Run 7, final;\nsample;dose\na;007\nb;1e3\n",
        "Dose,\nsample,dose\na,007\nb,1e3\n",
        'Run 7\nsample, dose\na, "007"\nb, 1e3\n',
        'sample, dose\na,"007"\nb, 1e3\n',
        "sep=|\nsample|dose\na|007\nb|1e3\n",
        "sample,dose,,\na,007,,\nb,1e3\n",
        '"","sample","dose"\n"1","a","007"\n"2","b","1e3"\n',
    ],
)
def test_tables_as_people_save_them(saved, text, wanted):
    assert read_table(saved(text), wanted) == Table(("sample", "dose"), [("a", "007"), ("b", "1e3")])


@pytest.mark.parametrize(
    ("text", "wanted", "columns", "rows"),
    [
        ("Exported, today\na,b\nx,y\n", {"b"}, ("a", "b"), [("x", "y")]),
        ("a;b\n1,5; x \n2,5;\n", {"a"}, ("a", "b"), [("1,5", " x "), ("2,5", "")]),
        ('a,b\n"x,\n\n""y""",5" disk\n', {"a"}, ("a", "b"), [('x,\n\n"y"', '5" disk')]),
        ("Title\ndose\n1,5\n2\n", {"dose"}, ("dose",), [("1,5",), ("2",)]),
        ('name\n"a,b"\nc;d\nname\n', {"name"}, ("name",), [("a,b",), ("c;d",), ("name",)]),
        ("mode,n\nprint,x\nscan,y\n", {"print"}, ("mode", "n"), [("print", "x"), ("scan", "y")]),
        ("kind,n\nsample,1\nblank,2\n", {"sample"}, ("kind", "n"), [("sample", "1"), ("blank", "2")]),
        ("a, b\nx, y\nz,w\n", {"a"}, ("a", "b"), [("x", " y"), ("z", "w")]),
        ("a,b\nx,auto\ny,2\ntotal,7\n", {"a"}, ("a", "b"), [("x", "auto"), ("y", "2"), ("total", "7")]),
        ("a,note,note\n1,2,3\n", {"a"}, ("a", "note"), [("1", "2")]),
        (b"a,b\n\xe9,1\n", {"a"}, ("a", "b"), [("\udce9", "1")]),
    ],
)
def test_values_stay_as_typed(saved, text, wanted, columns, rows):
    assert read_table(saved(text), wanted) == Table(columns, rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("T\na,b\n1,2\n\n3\n", r"line 5 has 1 value, but the header \(line 2\) has 2"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 values"),
        ("a\nx\ny,z\n", "line 3 has 2 values"),
        ('a,b\n1,"2\n3,4\n', "line 2 has a quote"),
        ("a,b\n1,2\na,b\n", "line 3 repeats the header"),
        ("\ufeffa,b\r\n1,2\r\n" * 2, "line 3 repeats the header"),
        ("a,b\nx,1.5\ny,2\nTotal,3.5\n", "line 4 holds totals"),
        ("a,b\n,mg\nx,1\ny,2\n", "holds units"),
        ("a,A\n1,2\n", "twice"),
        ("a,Index\n1,2\n", "Rename the column"),
        ("a b\n1 2\n", "no commas, semicolons or tabs"),
        ("a,b\n", "no rows"),
        ("\n \n", "empty"),
        (",,\n,,\n", "empty"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
        pytest.param("a,b\n1," + "x" * 200_000, "line 2 .* limit", id="value"),
        pytest.param("a" + ",x" * 20_000 + "\n1", "columns", id="columns"),
        pytest.param("a\n" + "1\n" * 10_002_000, "10,000,000 tasks", id="rows"),
    ],
)
def test_a_bad_table_is_named(saved, text, message):
    with pytest.raises(OrchError, match=message):
        read_table(saved(text), {"a", "index"})


@seeded
@given(
    rows=st.lists(st.tuples(*[soup("x", "1", ",", ";", "\t", '"', " ", "\n", "é", most=4)] * 2), min_size=1),
    separator=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    title=st.sampled_from([[], ["Title"], ["A, b; c", ""]]),
    wanted=st.sampled_from([{"a"}, {"a", "b"}]),
)
def test_what_a_spreadsheet_writes_is_read_back(saved, rows, separator, ending, title, wanted):
    rows = [*rows, ("last", "row")]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows([title, ["A", "b"], *rows])
    assert read_table(saved(text.getvalue()), wanted) == Table(("a", "b"), [r for r in rows if "".join(r).strip()])


@seeded
@given(text=soup("a", "b", "1", ",", ";", "\t", '"', " ", "\n", "\r", "sep=", "\ufeff", "\x0c", most=25))
def test_any_text_gives_even_rows_or_an_error(saved, text):
    try:
        table = read_table(saved(text), {"a"})
    except OrchError:
        return
    assert {len(row) for row in table.rows} == {len(table.columns)}


def test_a_list_keeps_each_line_whole(saved):
    table = read_list(saved('\ufeffa, b\r\n\r\n "c" \n \n#d\x0ce'))
    assert table == Table(("item",), [("a, b",), (' "c" ',), ("#d\x0ce",)])


def test_lists_from_windows_can_be_joined(saved):
    assert read_list(saved("\ufeffa\r\n\ufeffb\r\n")).rows == [("a",), ("b",)]


def test_a_list_comes_from_stdin():
    code = "from orchestrator.inputs.tables import read_list; print(read_list('-').rows)"
    assert subprocess.check_output([sys.executable, "-c", code], input=b"a\nb\n") == b"[('a',), ('b',)]\n"


@pytest.mark.parametrize(("text", "message"), [("\n", "no items"), pytest.param("x" * 200_000, "limit", id="long")])
def test_a_bad_list_is_named(saved, text, message):
    with pytest.raises(OrchError, match=message):
        read_list(saved(text))


def test_a_space_at_the_end_of_an_item_is_kept_and_pointed_out(tmp_path, caplog):
    (tmp_path / "list").write_text("a\nb \n")
    assert read_list(str(tmp_path / "list")).rows == [("a",), ("b ",)]
    assert "'b ' ends in a space" in caplog.text
