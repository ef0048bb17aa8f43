"""Rebuild churn.parquet: two months of synthetic churn predictions, with a break planted in one region."""

from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import polars as pl

START, DAYS, ROWS_A_DAY = datetime(2026, 3, 1, tzinfo=UTC), 61, 2000
BROKEN_FROM, UNLABELLED_FROM = date(2026, 4, 20), date(2026, 4, 30)
REGIONS = {"east": 0.3, "north": 0.2, "south": 0.2, "west": 0.3}
PLANS = {"basic": 0.55, "premium": 0.45}


def churn():
    random = np.random.default_rng(0)
    rows = DAYS * ROWS_A_DAY
    day = np.repeat(np.arange(DAYS), ROWS_A_DAY)
    minute = np.sort(day * 1440 + random.integers(0, 1440, rows))
    region, plan = (random.choice(list(kind), rows, p=list(kind.values())) for kind in (REGIONS, PLANS))
    usage, billing, support = random.normal(size=(3, rows))
    risk = -1.1 + 0.4 * (plan == "basic") + 1.6 * usage + 0.9 * billing
    churned = random.random(rows) < 1 / (1 + np.exp(-risk - 0.5 * support))
    # The break: in the west, the champion's usage feature starts to arrive as its default, zero.
    broken = (region == "west") & (day >= (BROKEN_FROM - START.date()).days)
    logits = {"champion": 0.95 * (risk - 1.6 * usage * broken), "challenger": risk + 0.5 * support}
    return pl.DataFrame(
        {"scored_at": minute, "region": region, "plan": plan, "churned": churned.astype(np.int8)}
        | {name: (1 / (1 + np.exp(-logit))).round(3) for name, logit in logits.items()}
    ).with_columns(
        scored_at=START + pl.duration(minutes="scored_at"),
        churned=pl.when(pl.Series(day < (UNLABELLED_FROM - START.date()).days)).then("churned"),
    )


if __name__ == "__main__":
    churn().write_parquet(Path(__file__).with_name("churn.parquet"), compression_level=19)
