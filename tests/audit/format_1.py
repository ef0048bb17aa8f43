"""The config and the synthetic rows from which the release that wrote format 1 made `history_v1_full`.

It ran 5, 6 (accepted), 7, 9 and 10 March, then reran the 9th without a source. `as_read.parquet` is its
`audit_history` of the folder.
"""

import numpy as np
import polars as pl

CONFIG = """\
name = "churn"
[data]
source = "rows.parquet"
label = "y"
score = ["gbm", "logit"]
segments = ["region"]
time = "at"
[window]
reference = "4d"
timezone = "Europe/Warsaw"
[[rules]]
metric = "roc_auc"
min = 0.7
max_drop = 0.02
[[rules]]
metric = "brier"
max_drop = 0.02
baseline = "logit"
[[rules]]
metric = "score_psi"
max = 0.2
model = "gbm"
[output]
formats = []
"""


def rows(mended=99):
    """From the 9th until `mended`, gbm is low noise and one region is gone."""
    random, day = np.random.default_rng(0), np.repeat(np.arange(1, 25), 900)
    label, region = random.random(len(day)) < 0.4, random.choice(["east", "Łódź"], len(day))
    logit, broken = 1 / (1 + np.exp(-random.normal(size=len(day)) - 1.6 * (label - 0.5))), (day >= 9) & (day < mended)
    gbm = np.where(broken, random.random(len(day)) / 4, logit)
    frame = pl.DataFrame({"day": day, "y": label, "region": region, "gbm": gbm, "logit": logit})
    return frame.filter(~(broken & (region != "east"))).with_columns(at=pl.date(2026, 3, "day"))
