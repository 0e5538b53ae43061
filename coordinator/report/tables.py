"""Report tables as HTML, CSV, Markdown and LaTeX, with the escaping of each format."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from markupsafe import Markup

from skerry.coordinator.data.io.csv_writer import format_csv
from skerry.coordinator.report.page import escape_label, format_number

_MARKDOWN_SPECIAL_CHARACTERS = re.compile(r"[\\`*_\[\]<>|&~$#!@]|:(?=\S)")
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # `\\` would parse them as arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\N{EN DASH}": "--"}
)


class FormattedCell(NamedTuple):
    """A number: CSV stores `value`, and the other formats show `text`."""

    value: float
    text: str
    bold: bool


@dataclass(frozen=True)
class ReportTable:
    """`name` is the file stem. The first `text_column_count` columns are text, the others numbers."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    text_column_count: int = 1

    def format_html_rows(self) -> list[list[str]]:
        return self._format_rows(str, Markup("<strong>{}</strong>").format)[1:]

    def format_csv(self) -> str:
        values = [
            [cell.value if isinstance(cell, FormattedCell) else cell for cell in row] for row in self.rows
        ]
        return format_csv(pd.DataFrame(values, columns=list(self.header)))

    def format_markdown(self) -> str:
        header, *rows = self._format_rows(_escape_markdown, "**{}**".format)
        lines = (f"| {' | '.join(row)} |\n" for row in (header, self._get_alignments(":--", "--:"), *rows))
        return f"{_escape_markdown(self.caption)}\n\n{''.join(lines)}"

    def format_latex(self) -> str:
        header, *rows = (
            " & ".join(row) + r" \\" for row in self._format_rows(_escape_latex, r"\textbf{{{}}}".format)
        )
        lines = [
            *(r"\begin{table}", r"\centering", rf"\caption{{{_escape_latex(self.caption)}}}"),
            rf"\begin{{tabular}}{{{''.join(self._get_alignments('l', 'r'))}}}",
            *(r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table}"),
        ]
        return "\n".join(lines) + "\n"

    def render_files(self) -> dict[str, bytes]:
        """Return the CSV, Markdown and LaTeX files, by file name."""
        texts = {"csv": self.format_csv(), "md": self.format_markdown(), "tex": self.format_latex()}
        return {f"{self.name}.{suffix}": text.encode() for suffix, text in texts.items()}

    def _get_alignments(self, left: str, right: str) -> list[str]:
        return [left] * self.text_column_count + [right] * (len(self.header) - self.text_column_count)

    def _format_rows(self, escape: Callable[[str], str], bold: Callable[[str], str]) -> list[list[str]]:
        def format_cell(cell: Any) -> str:
            if isinstance(cell, FormattedCell):
                return bold(escape(cell.text)) if cell.bold else escape(cell.text)
            return escape(format_number(cell))

        return [list(map(format_cell, row)) for row in (self.header, *self.rows)]


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_CHARACTERS.sub(r"\\\g<0>", escape_label(text, len(text)))


def _escape_latex(text: str) -> str:
    return escape_label(text, len(text)).translate(_LATEX_ESCAPES)
