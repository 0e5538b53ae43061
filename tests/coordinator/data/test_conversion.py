"""`fit`, `predict` and exported code read their input by the same rules."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import skerry
from skerry import Regressor, SkerryError, fit_wff
from skerry.coordinator.cli.main import app
from skerry.coordinator.data.columns import encode_entities
from skerry.coordinator.data.metadata import TableMetadata

X = pd.DataFrame(np.random.default_rng(0).uniform(1, 3, (60, 3)), columns=["a", "b", "c"])
Y = (X.a * X.b).to_numpy()
DISCONTINUOUS_PRIMITIVES = np.arange(60.0)


def fit_regressor(features, target=Y, **options):
    return Regressor(["mvl"], generations=3, random_state=0).fit(features, target, **options)


def load_exported_predict(model):
    exec(model.to_python(), module := {})
    return module["predict"]


def run_predict_command(model, table_path):
    model.save(model_path := table_path.with_name("model.json"))
    return CliRunner().invoke(app, ["predict", str(model_path), str(table_path)])


def convert_to_polars(frame):
    return pytest.importorskip("polars").DataFrame(frame.to_dict("list"))


@pytest.mark.parametrize(
    "convert",
    [
        pa.table,
        pa.record_batch,
        convert_to_polars,
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_records(index=False),
        lambda frame: frame.astype(str),
    ],
    ids=["arrow", "batch", "polars", "dict", "records", "text"],
)
def test_table_types_give_equal_models_and_predictions(convert):
    expected, actual = fit_regressor(X), fit_regressor(convert(X), pa.array(Y))
    assert actual.model_.formula == expected.model_.formula
    reordered = convert(X[["c", "b", "a"]])
    for predictor in (actual, expected, expected.model_, fit_wff("a*b", convert(X), Y)):
        np.testing.assert_allclose(predictor.predict(reordered), Y)


def test_masked_values_are_missing():
    mask = np.arange(180).reshape(60, 3) % 7 == 0
    masked, missing = np.ma.array(np.where(mask, -999, X), mask=mask), np.where(mask, np.nan, X)
    masked_target = np.ma.masked_equal(np.where(DISCONTINUOUS_PRIMITIVES < 9, -999, Y), -999)
    regressor = fit_regressor(masked, masked_target)
    assert regressor.model_ == fit_regressor(missing, masked_target.filled(np.nan)).model_
    columns = {f"x{index + 1}": masked[:, index] for index in range(3)}
    for actual in (
        regressor.predict(masked),
        regressor.model_.predict(masked),
        regressor.model_.predict(columns),
        load_exported_predict(regressor.model_)(columns),
    ):
        np.testing.assert_allclose(actual, regressor.predict(missing))
    with pytest.raises(SkerryError, match="needs its period"):
        fit_wff("a", X, Y, np.ma.masked_equal(DISCONTINUOUS_PRIMITIVES // 10, 0))


@pytest.mark.parametrize("names", [["x0", "x1", "x2"], ["p", "q", "r"], [0, 1, 2]])
def test_model_fitted_on_an_array_matches_a_table_by_position(names):
    regressor, table = fit_regressor(X.to_numpy()), X.set_axis(names, axis=1)
    for predict in (regressor.predict, regressor.model_.predict, load_exported_predict(regressor.model_)):
        np.testing.assert_allclose(predict(table), Y)
        with pytest.raises(ValueError, match="numbered from x0"):
            predict(X.set_axis(["x0", "x1", "x2"], axis=1).assign(y=Y))


@pytest.mark.parametrize(
    ("texts", "values"),
    [(["5%", "12.5%", "40%"], [0.05, 0.125, 0.4]), (["2.000", "1.234,5", "7,25"], [2000, 1234.5, 7.25])],
)
def test_text_is_read_alike_in_every_subset_of_rows(texts, values):
    model = fit_wff("rate", pd.DataFrame({"rate": texts}), values)
    assert [model.predict({"rate": [text]})[0] for text in texts] == pytest.approx(values)


def test_object_arrays_and_text_targets_are_read_as_tables_are():
    cells = np.array([[f"{step}%", step] for step in DISCONTINUOUS_PRIMITIVES], object)
    cells[3, 1] = pd.NA
    regressor = fit_regressor(cells, [f"{2 * step}%" for step in DISCONTINUOUS_PRIMITIVES])
    np.testing.assert_allclose(regressor.predict(cells), 2 * DISCONTINUOUS_PRIMITIVES / 100, atol=1e-9)
    assert fit_regressor(cells[:, 1:], DISCONTINUOUS_PRIMITIVES).predict(cells[5:6, 1:]) == pytest.approx(
        5, abs=1
    )


def test_repeated_column_name_is_refused_at_predict():
    with pytest.raises(SkerryError, match="several columns named 'a'"):
        fit_wff("a", X, Y).predict(X.set_axis(["a", "a", "c"], axis=1))


HOURS = pd.date_range("2024-03-09", periods=60, freq="h", tz="America/New_York")
DAYS = pd.date_range("2024-01-01", periods=60)


@pytest.mark.parametrize(
    ("periods", "is_exportable"),
    [
        (HOURS, True),
        (DAYS.tz_localize("Pacific/Auckland"), True),
        (HOURS.astype(str), False),
        (DAYS.strftime("%d/%m/%Y"), False),
        (DAYS.strftime("%b %d, %Y"), False),
    ],
    ids=["zoned hours", "zoned days", "zoned text", "day first", "month names"],
)
def test_xtime_is_the_same_for_every_subset_of_rows(periods, is_exportable):
    model = fit_wff("xtime", X[:50], DISCONTINUOUS_PRIMITIVES[:50], periods[:50], objective="mse")
    for predict in [model.predict, *[load_exported_predict(model)] * is_exportable]:
        for rows in (slice(None), slice(0, 1), slice(34, 36)):
            np.testing.assert_allclose(
                predict(X[rows], periods[rows]), DISCONTINUOUS_PRIMITIVES[rows], atol=1e-9
            )


def test_xtime_refuses_periods_of_another_type():
    model = fit_wff("xtime", X, DISCONTINUOUS_PRIMITIVES, DAYS, objective="mse")
    assert model.predict(X[:1], [20240103]) == pytest.approx(2)
    for predict in (model.predict, load_exported_predict(model)):
        with pytest.raises(ValueError, match="periods of the type 'date'"):
            predict(X[:1], [5])
    seasons = pd.Categorical.from_codes(np.arange(60) // 30, ["winter", "spring"], ordered=True)
    with pytest.raises(SkerryError, match="'summer' has no known index"):
        fit_wff("xtime", X, DISCONTINUOUS_PRIMITIVES, seasons, objective="mse").predict(X[:1], ["summer"])


def test_periods_are_keyword_only_in_regressor_fit():
    with pytest.raises(TypeError):
        Regressor().fit(X, Y, np.ones(60))
    with pytest.raises(SkerryError, match="60 rows"):
        fit_regressor(X, periods=DISCONTINUOUS_PRIMITIVES[:10])


def test_model_refuses_other_preparation_settings(tmp_path):
    ranked, raw = (
        TableMetadata(preparation={"every": "day", "rank": rank}).attach_to(X.copy())
        for rank in (True, False)
    )
    config = {"data": {"frame": ranked.assign(y=Y), "target": "y"}, "search": {"generations": 1}}
    raw.to_parquet(tmp_path / "raw.parquet")
    for model in (fit_regressor(ranked).model_, skerry.run(config, inline=True).model):
        np.testing.assert_array_equal(model.predict(ranked), model.predict(X))
        with pytest.raises(SkerryError, match="rank = False, not True"):
            model.predict(raw)
        result = run_predict_command(model, tmp_path / "raw.parquet")
        assert "rank = False" in f"{result.exception} {result.output}"


def test_predict_command_matches_columns_by_name(tmp_path):
    (path := tmp_path / "new.csv").write_text("B ;A;note\n1,5;2;Z\n3;4;Y\n")
    output = run_predict_command(fit_wff("a*b", X, Y), path).stdout
    assert pd.read_csv(io.StringIO(output)).estimate.tolist() == pytest.approx([3, 12])


@pytest.mark.parametrize("values", [[[1], [2]], [{"id": 1}, {"id": 2}], [b"\xff\xfe", b"A"]])
@pytest.mark.parametrize("types_mapper", [None, pd.ArrowDtype])
def test_entities_that_are_not_labels_are_refused(values, types_mapper):
    column = pa.table({"ticker": values}).to_pandas(types_mapper=types_mapper)["ticker"]
    with pytest.raises(SkerryError, match="entity column 'ticker'"):
        encode_entities(column, [])


def test_binary_entities_are_decoded():
    assert encode_entities(pd.Series(["Ü".encode(), b"A"]), [])[1].tolist() == ["A", "Ü"]
