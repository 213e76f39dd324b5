"""The arrays in a failing line."""

from types import SimpleNamespace

import numpy as np
import pytest

import errorkit

WEIGHTS = np.ones((4, 2), "float32")


def values(error_path, action):
    with pytest.raises(Exception):  # noqa: B017
        errorkit.record(action)()
    frame = next(each for each in reversed(errorkit.explain(error_path).root_cause.frames) if not each.in_library)
    return {name: value.replace(", device=cpu", "") for name, value in frame.locals}


def test_names_attributes_items_and_lists_over_several_lines(error_path):
    def multiply():
        model, batch, secret, _unused = (
            SimpleNamespace(bias=np.ones(2)),
            {"x": [np.ones((8, 3))]},
            "hunter2",
            np.ones(1),
        )
        return np.matmul(
            batch["x"][0].astype(float), WEIGHTS, model.bias if not secret else None, *batch["x"][:0]
        )  # fmt: skip

    assert values(error_path, multiply) == {
        'batch["x"][0]': "ndarray(shape=(8, 3), dtype=float64)",
        "WEIGHTS": "ndarray(shape=(4, 2), dtype=float32)",
        "model.bias": "ndarray(shape=(2,), dtype=float64)",
        'batch["x"]': "[ndarray(shape=(8, 3), dtype=float64)]",
    }
    assert "      WEIGHTS = ndarray(shape=(4, 2)" in str(errorkit.explain(error_path))


def test_another_kind_of_error_shows_none(error_path):
    assert values(error_path, lambda: (WEIGHTS, {}["label"])) == {}


def test_none_of_the_jobs_code_runs(error_path):
    calls = []

    class Lazy:
        dtype = "int"
        shape = rows = property(lambda self: calls.append("property"))

        def __getattr__(self, name):
            calls.append(name)

    def fail():
        lazy = Lazy()
        return np.ones(2) + np.ones(3) + lazy + lazy.rows + lazy.other + lazy[0] + calls[5]

    assert (values(error_path, fail), calls) == ({}, [])
