"""A model as the source of a module that needs NumPy alone. Users' text appears only in string literals."""

import textwrap
from itertools import count

from skerry.engine.export import panel_runtime, runtime
from skerry.engine.export.source_writer import SourceWriter, format_operand, remove_redundant_brackets
from skerry.engine.expressions.expression import get_column_indices
from skerry.engine.language.parser import XTIME
from skerry.engine.model.input_schema import match_positions
from skerry.engine.model.model import Model
from skerry.engine.nodes import BlendNode, NodeInput, WeightedSumNode
from skerry.engine.panel import time_index
from skerry.engine.regressions import AnyNode
from skerry.engine.regressions.factors import FactorNode
from skerry.engine.regressions.grid import INFINITY_SUBSTITUTE, GridNode
from skerry.engine.regressions.svm import DualSvmNode, PrimalSvmNode

_MODULE_TEMPLATE = '''"""A model of size {size} that Skerry found. It needs NumPy alone."""

import numpy as np


def predict(columns, periods=None{entities}):
    """Return predictions for `columns`, which maps names to arrays as a DataFrame does."""
{inputs}
    with np.errstate(all="ignore"):
{body}
'''


def to_python(model: Model) -> str:
    """Return the module's source."""
    writer, graph = _ModelWriter(model), model.row_wise_graph
    inputs = [*writer.list_column_lines(), *writer.list_period_lines(), *writer.list_grid_lines()]
    writer.write_factors()
    for index, (node, releasable) in enumerate(zip(graph.nodes, graph.releasable_inputs, strict=True)):
        writer.write_node(f"n{index + 1}", node)
        if releasable:
            writer.lines.append("del " + ", ".join(f"n{source + 1}" for source in releasable))
    writer.write_return(f"n{len(graph.nodes)}")
    module = _MODULE_TEMPLATE.format(
        size=model.size,
        entities=", entities=None" * bool(model.factors),
        inputs=textwrap.indent("\n".join(inputs), " " * 4),
        body=textwrap.indent("\n".join(writer.lines), " " * 8),
    )
    return "\n\n".join([module, *writer.functions.values()])


class _ModelWriter(SourceWriter):
    """Writes `predict`. Columns and factors are `x1...`, grids `g1...`, nodes `n1...` and terms `t1...`."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model

    def list_column_lines(self) -> list[str]:
        model, lines = self._model, []
        if model.schema.is_positional:
            lines += [
                f"if keys := {self.include_function(match_positions)}(list(columns), {model.input_names!r}):",
                "    columns = {name: columns[key] for name, key in keys.items()}",
            ]
        row_count = "len(columns[next(iter(columns))])"
        for index, name in zip(model.used_column_indices, model.features, strict=False):
            row_count = f"len(columns[{name!r}])"
            if index in model.imputed_column_indices:
                arguments = f"columns, {name!r}, {model.imputation_values[index]!r}"
                lines.append(f"x{index + 1} = {self.include_function(runtime.read_column)}({arguments})")
        return [*lines, f"row_count = {row_count}"]

    def list_period_lines(self) -> list[str]:
        model, lines = self._model, []
        if model.needs_periods:
            for name in model.period_columns:
                lines += [f"if periods is None and {name!r} in columns:", f"    periods = columns[{name!r}]"]
            lines.append(f"periods = {self.include_function(runtime.check_periods)}(periods, row_count)")
        if model.graph.needs_periods:
            lines.append(f"groups = {self.include_function(runtime.split_by_period)}(periods)")
        if model.uses_xtime:
            xtime = "np.zeros(row_count)"
            if len(model.period_labels) > 1:
                for function in (
                    time_index.parse_counter,
                    time_index.parse_labels,
                    time_index.has_time_of_day,
                ):
                    self.include_function(function)
                arguments = f"{model.period_labels!r}, periods, {model.schema.period_type!r}"
                xtime = f"{self.include_function(time_index.compute_xtime)}({arguments})"
            lines.append(f"x{len(model.column_names)} = {xtime}  # {XTIME}")
        return lines

    def list_grid_lines(self) -> list[str]:
        model, lines = self._model, []
        if not model.factors:
            return []
        if model.needs_history:
            if model.entity:
                lines += [
                    f"if entities is None and {model.entity!r} in columns:",
                    f"    entities = columns[{model.entity!r}]",
                ]
            for function in (time_index.parse_counter, time_index.parse_labels):
                self.include_function(function)
            arguments = f"parse_labels(periods), entities, {model.lookback}"
            lines.append(f"cells = {self.include_function(panel_runtime.locate_rows)}({arguments})")
        else:
            lines.append("cells = np.zeros(row_count, int), np.arange(row_count)")
        build_grid = self.include_function(panel_runtime.build_grid)
        lines.append(f"zeros = {build_grid}(np.zeros(row_count), cells)")
        for index in get_column_indices(model.factors):
            if (name := model.column_names[index]) in model.group_features:
                values = f"{self.include_function(panel_runtime.encode_groups)}(columns[{name!r}])"
            elif name in model.features:
                values = f"{self.include_function(runtime.read_column)}(columns, {name!r}, np.nan)"
            else:
                values = f"x{index + 1}"
            lines.append(f"g{index + 1} = {build_grid}({values}, cells)")
        return lines

    def write_factors(self) -> None:
        model = self._model
        neutral_values = zip(model.factors, model.factor_imputation_values, strict=True)
        for number, (factor, neutral_value) in enumerate(neutral_values, len(model.column_names) + 1):
            values = format_operand(self.convert_term(factor, "g"))
            replace_nonfinite = self.include_function(runtime.replace_nonfinite)
            self.write_line(f"grid = zeros + {values}")
            self.write_line(f"x{number} = {replace_nonfinite}(grid[cells], {neutral_value!r})")

    def _assign_input(self, source: NodeInput, name: str) -> str:
        """Return the name of an array with the values of `source`. A term is assigned to `name`."""
        if isinstance(source, int):
            return f"n{source + 1}"
        if isinstance(value := self.convert_term(source), str):
            self.write_line(f"{name} = {remove_redundant_brackets(value)}")
        else:
            self.write_line(f"{name} = np.full(row_count, {format_operand(value)})")
        return name

    def write_node(self, name: str, node: AnyNode) -> None:
        if isinstance(node, WeightedSumNode):
            self.write_line(f"{name} = np.full(row_count, {node.intercept!r})")
            for source, weight in zip(node.inputs, node.weights, strict=True):
                value = (
                    f"n{source + 1}" if isinstance(source, int) else format_operand(self.convert_term(source))
                )
                product = value if weight == 1 else f"{weight!r} * ({value})"
                self.write_line(f"{name} += {remove_redundant_brackets(product)}")
            return
        inputs = [self._assign_input(source, f"t{number}") for number, source in enumerate(node.inputs, 1)]
        match node:
            case BlendNode():
                self.write_line("{0} = {1} * {2} + (1 - {1}) * {3}".format(name, *inputs))
            case FactorNode():
                self._write_frm(name, node, inputs)
            case GridNode():
                self._write_pgm(name, node, inputs)
            case PrimalSvmNode() | DualSvmNode():
                self._write_svm(name, node, inputs)

    def _write_frm(self, name: str, node: FactorNode, inputs: list[str]) -> None:
        self.write_line(f"{name} = np.full(row_count, {node.intercept!r})")
        for index, weight in enumerate(node.weights):
            values = f"{self.include_function(runtime.replace_nonfinite)}({inputs[index]}, 0.0)"
            if node.needs_periods:
                z_scores = f"{self.include_function(runtime.compute_z_scores)}({values}, groups)"
            else:
                z_scores = f"(({values} - {node.means[index]!r}) / {node.deviations[index]!r})"
            self.write_line(f"{name} += {weight!r} * {z_scores}")

    def _write_pgm(self, name: str, node: GridNode, inputs: list[str]) -> None:
        self.write_line(f"{name} = np.zeros(row_count)")
        input_indices = count()
        for grid in node.grids:
            self.write_line("cell = 0")
            for _, index in zip(range(grid.terms), input_indices, strict=False):
                values = f"np.nan_to_num({inputs[index]}, posinf={INFINITY_SUBSTITUTE!r})"
                if node.needs_periods:
                    compute_bins = self.include_function(runtime.compute_percentile_bins)
                    bins = f"{compute_bins}({values}, groups, {grid.bins})"
                else:
                    bins = f'np.searchsorted({list(node.edges[index])!r}, {values}, "right")'
                self.write_line(f"cell = cell * {grid.bins} + {bins}")
            self.write_line(f"{name} += np.take({list(grid.cells)!r}, cell)")
        self.write_line(f"{name} /= {len(node.grids)}")

    def _write_svm(self, name: str, node: PrimalSvmNode | DualSvmNode, inputs: list[str]) -> None:
        self.write_line("terms = []")
        for values, mean, deviation in zip(inputs, node.means, node.deviations, strict=True):
            self.write_line(f"terms.append(({values} - {mean!r}) / {deviation!r})")
        self.write_line(f"weights = {list(node.weights)!r}")
        if isinstance(node, PrimalSvmNode):
            self.write_line(f"{name} = {self.include_function(runtime.evaluate_cubic)}(terms, weights)")
        else:
            self.write_line(f"vectors = {[list(vector) for vector in node.vectors]!r}")
            kernels = f"{self.include_function(runtime.sum_kernels)}(terms, vectors, weights)"
            self.write_line(f"{name} = {node.intercept!r} + {kernels}")

    def write_return(self, name: str) -> None:
        output_bounds = self._model.output_bounds
        finite = f"{self.include_function(runtime.replace_nonfinite)}({name}, {output_bounds.fallback!r})"
        if output_bounds.replaces_infinity:
            self.write_line(f"{name} = {finite}")
        for function, bound in zip(("maximum", "minimum"), output_bounds.bounds or (), strict=False):
            limit = remove_redundant_brackets(format_operand(self.convert_term(bound)))
            self.write_line(f"{name} = np.{function}({name}, {limit})")
        self.write_line(f"return {finite}")
