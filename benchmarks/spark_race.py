"""AUC in 50 segments on a local Spark, against Spark's own evaluator run for each segment."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.sql import SparkSession

import polareval as pe
from benchmarks import scale
from benchmarks.printing import markdown
from benchmarks.processes import timed
from polareval.analysis.grouping import grouping
from polareval.engine.reduce.sweep import grid_tally

ROWS = 20_000_000


def ours(rows):
    return pe.evaluate(rows, label="y", score="s").metrics("roc_auc", by="g")["value"].to_list()


def sparks(rows):
    evaluator = BinaryClassificationEvaluator(rawPredictionCol="s", labelCol="y")
    segments = sorted(row.g for row in rows.select("g").distinct().collect())
    return [evaluator.evaluate(rows.where(rows.g == segment)) for segment in segments]


def tally_size(data, by):
    (view,) = grouping(pe.evaluate(data, label="y", score="s", approximate=True).checked, by).views
    cells = grid_tally(view, [(view.model.score, view.table.actual)])
    return f"{cells.height:,} cells, {cells.estimated_size('mb'):.1f} MB"


if __name__ == "__main__":
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {"spark.master": "local[*]", "spark.driver.memory": "6g", "spark.driver.host": "127.0.0.1"}
    settings |= {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    with tempfile.TemporaryDirectory() as name:
        scale.write(Path(name), ROWS, *scale.SHAPES["30% positives"])
        rows = spark.read.parquet(name).cache()
        rows.count()
        for work in (ours, sparks):  # warm up the JVM and the Python workers
            work(rows.where(rows.g == "0"))
        (mine, found), (theirs, expected) = timed(ours, rows), timed(sparks, rows)
        np.testing.assert_allclose(found, expected, atol=1e-4)
        header = [
            "rows",
            "polareval",
            "Spark's evaluator",
            "ratio",
            "largest tally",
            "the same without segments",
        ]
        figures = [f"{ROWS:,}", f"{mine:.1f} s", f"{theirs:.1f} s", f"**{theirs / mine:.1f}x**"]
        print(markdown(header, [[*figures, tally_size(name, "g"), tally_size(name, None)]]))
