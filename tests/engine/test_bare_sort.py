import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import polareval as pe
from polareval.engine.reduce import bare_sort


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize("shift", [-1e4, 0, 1e4])
def test_polars_sorts_as_python_does(dtype, shift):
    values = np.random.default_rng(0).normal(shift, 100, 3000).round(1).astype(dtype)
    if dtype is not np.int64 and not shift:
        values[:6] = [0.0, -0.0, np.inf, -np.inf, np.finfo(dtype).smallest_subnormal, -np.finfo(dtype).tiny]
    expected = sorted(values.tolist())
    bare_sort.with_polars(values)
    assert values.tolist() == expected


@pytest.mark.parametrize("method", [np.ndarray.sort, bare_sort.with_polars])
@pytest.mark.parametrize("weight", [None, "w"])
def test_auc_is_right_whichever_sort_the_processor_favours(monkeypatch, method, weight):
    monkeypatch.setattr(bare_sort, "_quicker", lambda: method)
    random = np.random.default_rng(1)
    y = random.random(60_000) < 0.4
    rows = pl.DataFrame({"y": y, "s": random.normal(y - 0.5).round(2), "w": random.uniform(0.5, 2, len(y))})
    expected = roc_auc_score(y, rows["s"], sample_weight=weight and rows["w"])
    assert pe.evaluate(rows, label="y", score="s", weight=weight).value("roc_auc") == pytest.approx(expected)
