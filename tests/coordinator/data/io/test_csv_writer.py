import pandas as pd

from skerry.coordinator.data.io.csv_writer import format_csv


def test_formulas_are_written_as_text():
    table = pd.DataFrame({"=cmd()": ["@x", "-1.5", "a\r=1", None], "n": [-1, 2, 3, 4]})
    assert format_csv(table) == "'=cmd(),n\n'@x,-1\n-1.5,2\n\"a\n=1\",3\n,4\n"
    assert table.iloc[0, 0] == "@x"
