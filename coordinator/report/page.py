"""Rendering of self-contained, reproducible HTML pages with tables and inline SVG figures.

Create figures inside `apply_plot_style()`, and pass `render_svg(figure)` to a template.
"""

import hashlib
import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from numbers import Integral, Real
from typing import Any

import matplotlib.style
from cycler import cycler
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

# Distinguishable under the common color vision deficiencies.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4e9c", "#8c6d31")
TEXT_COLOR, MUTED_COLOR, GRID_COLOR = "#1c2733", "#5d6b79", "#dde3e9"
FIGURE_WIDTH_INCHES = 9.6  # the width of the page's content
LOG_SCALE_MIN_RATIO = 30  # An axis is logarithmic if its values span a larger ratio.

_STYLE = {
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.edgecolor": MUTED_COLOR,
    "axes.labelcolor": TEXT_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "font.size": 9,
    "grid.color": GRID_COLOR,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",  # Text elements are small, searchable and use the browser's fonts.
    "svg.hashsalt": "skerry",
    "text.color": TEXT_COLOR,
    "text.parse_math": False,  # Logarithmic axes therefore need a plain formatter.
    "xtick.color": MUTED_COLOR,
    "ytick.color": MUTED_COLOR,
}
_TAG_PATTERN = re.compile(r"<[^>]*>")
_ID_PATTERN = re.compile(r'(\bid="|\bhref="#|\burl\(#)')
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]")


@contextmanager
def apply_plot_style() -> Iterator[None]:
    """Apply the report style in place of the user's Matplotlib settings."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def create_figure(height: float = 3.2, width: float = FIGURE_WIDTH_INCHES) -> Figure:
    """Return an empty figure of `width` by `height` inches that is not registered with pyplot."""
    return Figure(figsize=(width, height), layout="constrained")


def escape_label(text: object, width: int = 40) -> str:
    """Return `text` without control characters, elided in the middle to at most `width` characters."""
    line = _CONTROL_CHARACTERS.sub(" ", str(text))
    return line if len(line) <= width else f"{line[: width // 2]}…{line[-((width - 1) // 2) :]}"


def render_svg(figure: Figure) -> Markup:
    """Return `figure` as an inline SVG element whose IDs are unique within a page."""
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    element = "<svg" + buffer.getvalue().partition("<svg")[2]
    prefix = "f" + hashlib.sha256(element.encode()).hexdigest()[:6]
    element = _TAG_PATTERN.sub(lambda tag: _ID_PATTERN.sub(rf"\1{prefix}", tag[0]), element)
    return Markup(re.sub(r' xmlns(:\w+)?="[^"]*"', "", element, count=2))


def render_pdf(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="pdf", metadata={"CreationDate": None})
    return buffer.getvalue()


def format_number(value: Any, digits: int = 4) -> str:
    """Format a number with `digits` significant digits, and a missing value as a dash. Text is unchanged."""
    if value is None or (isinstance(value, Real) and math.isnan(value)):
        return "\N{EN DASH}"
    if isinstance(value, bool) or not isinstance(value, Real):
        return value if isinstance(value, str) else str(value)  # Preserves `Markup` instances.
    if isinstance(value, Integral) or 10 ** (digits - 1) <= abs(float(value)) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}" if value else "0"


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("skerry.coordinator.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = format_number
    return environment


def render_page(template: str, **context: Any) -> bytes:
    """Render `template` with `context`, which must contain `title`."""
    return _get_environment().get_template(template).render(context).encode(errors="replace")
