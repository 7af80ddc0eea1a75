"""CSV files as people save them give the same numbers as clean ones, or a message that names the cause."""

import csv
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inversa import InputError
from inversa.tables import read_columns, read_table

NAMES = ["zenith_angle", "tb"]
VALUES = [[10.5, 1234.5], [20.0, np.nan], [-3.0, 0.25]]

SAVED = {
    "clean": "id,zenith_angle,tb\na,10.5,1234.5\nb,20,\nc,-3,0.25\n",
    "byte-order mark": "\ufeffzenith_angle,tb\r\n10.5,1234.5\r\n20,\r\n-3,0.25",
    "old Mac line ends": "zenith_angle,tb\r10.5,1234.5\r20,NaN\r-3,0.25\r",
    "decimal commas": "id;zenith_angle;tb\na;10,5;1234,5\nb;20;\nc;-3;0,25\n",
    "thousands points": "zenith_angle;tb\n10,5;1.234,5\n20;n/a\n-3;0,25\n",
    "thousands spaces": "zenith_angle;tb\n10,5;1\u00a0234,5\n20;NA\n−3;2,5E-01\n",
    "thousands commas": 'zenith_angle,tb\n10.5,"1,234.5"\n20,#N/A\n-3,.25\n',
    "quoted decimal commas": 'zenith_angle,tb\n"10,5","1234,5"\n20,\n-3,"0,25"\n',
    "tabs": "zenith_angle\ttb\n10.5\t1234.5\n20\t\n-3\t0.25\n",
    "numpy.savetxt": "# zenith_angle tb\n1.05e+01 1.2345e+03\n2.0e+01 nan\n-3.0e+00 2.5e-01\n",
    "title": "Site 4, 21 June,\n,\nExported,2025\nzenith_angle,tb\n10.5,1234.5\n20,\n-3,0.25\n",
    "separator line": "sep=;\nzenith_angle;tb\n10.5;1234.5\n20;\n-3;0.25\n",
    "empty rows": "\nzenith_angle,tb\n\n10.5,1234.5\n,\n20,\n  \n-3,0.25\n,\n,\n",
    "comments": "# by hand\nzenith_angle,tb\n10.5,1234.5\n# cloud\n20,\n-3,0.25\n",
    "case, spaces and order": " TB , Zenith Angle \n1234.5, 10.5\n, 20\n0.25, -3\n",
    "units in the headings": "zenith_angle (deg),tb [K]\n10.5,1234.5\n20,\n-3,0.25\n",
    "units row": "id,zenith_angle,tb\n,deg,K\na,10.5,1234.5\nb,20,\nc,-3,0.25\n",
    "group headings": "Details,Values,\nid,zenith_angle,tb\na,10.5,1234.5\nb,20,\nc,-3,0.25\n",
    "totals row": "id,zenith_angle,tb\na,10.5,1234.5\nb,20,\nc,-3,0.25\nTotal,27.5,1234.75\n",
    "trailing separators": "zenith_angle,tb,\n10.5,1234.5,\n20,,\n-3,0.25\n",
    "line break in a cell": 'id,zenith_angle,tb\n"a\nb",10.5,1234.5\n#2,20,\nc,-3,0.25\n',
}

REFUSED = {
    "": "is empty",
    "zenith_angle,tb\n": "no rows of data",
    "zenith_angle,t\n1,2\n": "no column for 'tb'.*'zenith_angle' and 't'",
    "zenith_angle,tb,tb\n1,2,3\n": "'tb' more than once, in columns 2 and 3",
    "title\n\nzenith_angle,tb\n1,2\n3,about 4\n": "line 5, column 'tb': 'about 4' is not a number",
    "id,zenith_angle,tb\na,err,err\nb,1,2\n": "line 2, column 'zenith_angle'",
    "zenith_angle,tb\n1,2\n3,1_0\n": "line 3, column 'tb'",
    "zenith_angle,tb\n1.5,2.5\n3.5\n": "line 3: there (is|are) 1 cell",
    "zenith_angle,tb\n1.5,2.5\n3,5,4,5\n": "line 3: there are 4 cells",
    "zenith_angle\ttb\n20\t1,234\n": "line 2, column 'tb'.*decimal comma or a comma between thousands",
    "zenith_angle;tb\n20,5;1.234\n": "line 2, column 'tb'.*between thousands",
    'zenith_angle,tb,note\n1,2,"open\n3,4,x\n5,6,y\n': "line 2: a quotation mark",
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "data.csv"

    def save(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them(saved, how):
    np.testing.assert_array_equal(read_columns(saved(SAVED[how]), NAMES), VALUES)


@pytest.mark.parametrize("text", REFUSED)
def test_a_mistake_is_named(saved, text):
    with pytest.raises(InputError, match=f"data.csv.*{REFUSED[text]}"):
        read_columns(saved(text), NAMES)


def test_the_index_is_the_line_in_the_file(saved):
    assert read_columns(saved(SAVED["empty rows"]), NAMES).index.tolist() == [4, 6, 8]


def test_a_last_row_named_total_stays_unless_it_is_the_sum(saved):
    assert read_columns(saved("id,tb\ndirect,1\ndiffuse,2\ntotal,5\n"), ["tb"]).tb.tolist() == [1, 2, 5]


def test_one_column_of_decimal_commas(saved):
    assert read_columns(saved("tb\n1,5\n2,25\n3\n"), ["tb"]).tb.tolist() == [1.5, 2.25, 3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("name", ["data.csv", "data.csv.gz", "data.txt.xz"])
def test_excels_encodings_and_compression(tmp_path, encoding, name):
    text = "\ufeff" * (encoding == "utf-16-be") + "site\tangle (°)\tµ\r\nZürich €\t1,5\t2\r\n"
    compress = {".gz": gzip.compress, ".xz": lzma.compress}.get((path := tmp_path / name).suffix, bytes)
    path.write_bytes(compress(text.encode(encoding)))
    table = read_table(path)
    assert table.columns == ["site", "angle (°)", "µ"] and table.texts(0) == ["Zürich €"]
    assert table.numbers([1, 2]).tolist() == [[1.5, 2]]


def test_a_workbook_is_read_from_the_sheet_that_fits(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame({"version": [2]}).to_excel(book, sheet_name="About")
        pd.DataFrame(VALUES, columns=NAMES).to_excel(book, sheet_name="Day", startrow=2, startcol=1, index=False)
    table = read_columns(tmp_path / "data.xlsx", NAMES)
    np.testing.assert_array_equal(table, VALUES)
    assert table.index.tolist() == [4, 5, 6]
    assert read_table(tmp_path / "data.xlsx", sheet="about").numbers([1]).tolist() == [[2]]
    with pytest.raises(InputError, match=r"'About' and 'Day'.*--sheet"):
        read_table(tmp_path / "data.xlsx")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.csv", None, r"Cannot read .*absent\.csv"),
        ("data.csv", gzip.compress(b"tb\n1\n", mtime=0), r"not text.*\.csv\.gz"),
        ("data.csv.gz", gzip.compress(b"tb\n1\n", mtime=0)[:-6], "Cannot read"),
        ("data.xlsx", b"tb\n1\n", "as a workbook"),
    ],
)
def test_a_file_that_is_not_what_its_name_says(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_columns(tmp_path / name, ["tb"])


def test_a_row_of_units_joins_the_headings(saved):
    assert read_table(saved(SAVED["units row"]), [NAMES]).columns == ["id", "zenith_angle [deg]", "tb [K]"]


def test_a_file_longer_than_one_part(saved):
    rows = "".join(f"{i};{i}\n" for i in range(70_000)) + "0,5;1,125\n"
    table = read_columns(saved("zenith_angle;tb\n" + rows), NAMES)
    assert len(table) == 70_001 and table.iloc[-1].tolist() == [0.5, 1.125]


@settings(max_examples=150, deadline=None)
@given(
    rows=st.lists(st.lists(st.floats(allow_infinity=False), min_size=2, max_size=2), min_size=1, max_size=6),
    note=st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12),
    style=st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ".")]),
    order=st.permutations([0, 1, 2]),
    title=st.sampled_from(["", "Report\n\n", "# Exported 2025-01-02, 10:30\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_table_is_read_back_exactly(saved, rows, note, style, order, title, quoting):
    separator, decimal = style
    cells = [[*NAMES, "note"], *([*(repr(v).replace(".", decimal) for v in row), f"n{note}"] for row in rows)]
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator, quoting=quoting).writerows([row[j] for j in order] for row in cells)
    np.testing.assert_array_equal(read_columns(saved(title + stream.getvalue()), NAMES), rows)


@settings(max_examples=400, deadline=None)
@given(st.lists(st.sampled_from([*NAMES, *',;\t "#\n\n\r\0.-e12', "nan", "Total", "\ufeff"]), max_size=30))
def test_any_text_is_read_or_refused(saved, pieces):
    try:
        table = read_table(saved("".join(pieces)), [NAMES])
        table.numbers([0])
    except InputError as error:
        assert "data.csv" in str(error)
    else:
        assert len(table.texts(len(table.columns) - 1)) == len(table.lines)
