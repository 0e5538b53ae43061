"""Fuzz the formula parser and the model loader: `python benchmarks/fuzz.py SECONDS [SEED]`.

An accepted input must predict, print and export. Any exception other than SkerryError is a failure.
"""

import json
import math
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from random import Random
from time import monotonic
from typing import Any

import numpy as np

from skerry.coordinator.estimators import Regressor
from skerry.coordinator.formulas import fit_wff
from skerry.coordinator.model import Model
from skerry.engine.errors import SkerryError
from skerry.engine.expressions.opcodes import CODES
from skerry.engine.language.assignments import parse_unfitted_graph
from skerry.engine.model.serialization import decode_model, encode_model
from skerry.engine.regressions.registry import GRAMMARS_BY_KEYWORD

X = np.random.default_rng(0).normal(size=(24, 3)).round(1)
Y, PERIODS = X[:, 0] * X[:, 1] + np.sin(np.arange(24)), np.arange(24) // 8
FORMULAS = [
    "regress (x1 / sin(x2));",
    "mvlregress(x1, log(x2)*xtime, expt(x3, 0.5), mod(x1, -2));",
    "svmregress(max(x1, 0), 'x2');",
    "svmregress(x1, x2, x3, x1*x2, cos(x1), cube(x2), integer(x3));",
    'pgmregress(x1, exp("x2")/log(x3));',
    "frmregress(avg(x1, x2), -sqrt(x3), tanh(1e3*x1));",
    "t1 = x1/x2; t2 = tanh(x3); t3 = 1 - 2*t1; t4 = frmregress(t2); t5 = t2*t3 + (1 - t2)*t4;",
]
NUMBERS = [0, 1, -1, 2, 3, 7, 100, 10**9, 10**30, 0.5, -0.0, 5e-324, 1e-300, 1e154, 1e308, -1.7e308]
TOKENS = [
    *CODES,
    *GRAMMARS_BY_KEYWORD,
    *map(str, NUMBERS),
    *"(),;='\"`\\\0\n.é²^",
    "1e999",
    "x1",
    "x0",
    "xtime",
    "t1",
    "t3",
]
VALUES = [*NUMBERS, math.nan, math.inf, None, True, [], {}, "", " x1", "xtime", "'\n\"\\", "$3", "1e308 exp"]
VALUES += ["sum", "reg", "mvl", "blend", "svm", "svm-dual", "pgm", "frm"]


def run_fuzzer(
    target: str, seconds: float = math.inf, cases: int | None = None, seed: int = 0
) -> Counter[str]:
    """Count the inputs that `target` ("parser" or "loader") accepts and refuses. Re-raise failures."""
    rng, counts, deadline = Random(seed), Counter[str](), monotonic() + seconds
    for case in islice(_generate_formulas(rng) if target == "parser" else _generate_model_files(rng), cases):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)
                counts[_run_case(case, rng)] += 1
        except Exception as error:
            error.add_note(f"input: {case!r:.5000}")
            raise
        if monotonic() > deadline:
            break
    return counts


def _run_case(case: str | bytes, rng: Random) -> str:
    try:
        periods = rng.choice([None, PERIODS])
        model = (
            fit_wff(case, X, Y, periods)
            if isinstance(case, str)
            else Model(**decode_model(case, "fuzzed model").get_fields())
        )
    except SkerryError:
        return "refused"
    _check_model(model)
    return "accepted"


def _check_model(model: Model) -> None:
    assert decode_model(encode_model(model), "re-encoded model") == model
    for text in {str(model), model.formula}:
        parse_unfitted_graph(text, model.column_names)
    model.provenance()
    module: dict[str, Any] = {}
    exec(model.to_python(), module)
    columns = {name: X[:, index % 3] for index, name in enumerate(model.column_names)}
    with suppress(SkerryError):
        assert np.isfinite(model.predict(columns, PERIODS)).all()
        assert np.isfinite(module["predict"](columns, PERIODS)).all()
    for export_model in (model.to_sympy, model.to_latex) if model.size < 30 else ():
        with suppress(SkerryError):
            export_model()


def _mutate_text(text: str, vocabulary: list[str], rng: Random) -> str:
    """Return `text` with a few tokens replaced, deleted, inserted, wrapped or repeated."""
    tokens = re.findall(r"[\w$.]+|\W", text) or [""]
    for _ in range(rng.choice([1, 1, 2, 4])):
        index, token = rng.randrange(len(tokens)), rng.choice(vocabulary)
        substring = "".join(tokens[index : index + rng.randint(1, 4)])
        replacements = [
            token,
            "",
            f"{tokens[index]} {token}",
            f"{token}({tokens[index]})",
            substring * rng.choice([2, 300]),
        ]
        tokens[index] = rng.choice(
            [*replacements, rng.choice(tokens), f"({tokens[index]}{rng.choice('+-*/')}{token})"]
        )
    return "".join(tokens)[:20_000]


def _generate_formulas(rng: Random) -> Iterator[str]:
    """Yield mutated formulas. Those that parse are added to the corpus."""
    corpus = list(FORMULAS)
    while True:
        yield (text := _mutate_text(rng.choice(rng.choice([corpus, FORMULAS])), TOKENS, rng))
        with suppress(SkerryError):
            if len(text) < 300 and parse_unfitted_graph(text, ["x1", "x2", "x3", "xtime"]):
                corpus.append(text)


@cache
def _encode_seed_models() -> list[bytes]:
    models = [fit_wff(text, X, Y, periods) for text in FORMULAS for periods in (None, PERIODS)]
    island = {"kind": "hybrid", "crossover": 1.0, "max_depth": 2}
    regressor = Regressor([island], population=4, generations=3, validation=0, random_state=0).fit(X, Y)
    return [encode_model(model) for model in (*models, regressor.model_)]


def _iterate_json_entries(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each (container, key) pair in the JSON `value`, with at most five indices per list."""
    keys = value if isinstance(value, dict) else range(len(value))[:5] if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _iterate_json_entries(value[key])


def _generate_model_files(rng: Random) -> Iterator[bytes]:
    while True:
        content = rng.choice(_encode_seed_models())
        if rng.random() < 0.1:
            index = rng.randrange(len(content))
            yield content[:index] + rng.choice([b"", b"[" * 9999, rng.randbytes(1) + content[index + 1 :]])
            continue
        document = json.loads(content)
        for _ in range(rng.choice([1, 1, 2, 3])):
            entries = list(_iterate_json_entries(document))
            (container, key), (source_container, source_key) = rng.choices(entries, k=2)
            old_value = container[key]
            replacements = [rng.choice(VALUES), rng.choice(NUMBERS), source_container[source_key]]
            if isinstance(old_value, list):
                replacements += [old_value[1:], old_value * 2, old_value[::-1]]
            if isinstance(old_value, str):
                replacements += [
                    _mutate_text(old_value, [*TOKENS, "$0", "$2", "$9"], rng),
                    f"{old_value} {rng.choice(list(CODES))}",
                ]
            container[key] = json.loads(json.dumps(rng.choice(replacements)))
            if rng.random() < 0.1:
                del container[key]
        yield json.dumps(document).encode()


if __name__ == "__main__":
    duration_seconds, seed = (
        float(sys.argv[1]) if sys.argv[1:] else 60,
        int(sys.argv[2]) if sys.argv[2:] else 0,
    )
    for target in ("parser", "loader"):
        print(target, dict(run_fuzzer(target, duration_seconds / 2, seed=seed)))
