"""How often `weak_segments` finds a planted weak pair, and how often it cries wolf, on synthetic tables."""

import numpy as np
import polars as pl

import polareval as pe
from benchmarks.printing import markdown

LEVELS = {"region": 8, "plan": 5, "channel": 3}  # so a region and a plan share a fortieth of the rows
PLANTED = "region = 0 and plan = 0"


def search(random, rows, weak_gap=1.2, uneven=False, gap=1.2, metric="balanced_accuracy", prevalence=0.3):
    """Classes lie `gap` standard deviations apart (1.2 gives AUC 0.8), and `weak_gap` in the planted pair."""
    segments = {name: random.integers(size, size=rows) for name, size in LEVELS.items()}
    y = random.random(rows) < (0.05 + 0.07 * segments["region"] + 0.02 * segments["plan"] if uneven else prevalence)
    apart = np.where((segments["region"] == 0) & (segments["plan"] == 0), weak_gap, gap)
    frame = pl.DataFrame({"y": y, "s": random.normal(size=rows) + apart * (y - 0.5), **segments})
    return (
        pe.evaluate(frame, "y", score="s", threshold=0, segments=list(LEVELS))
        .weak_segments(metric)["segment"]
        .to_list()
    )


def search_many_classes(random, rows, classes=5):
    """Each class has its own recall, from 0.6 to 0.95, and each region its own mix of classes."""
    segments = {name: random.integers(size, size=rows) for name, size in LEVELS.items()}
    y = (random.geometric(0.55, rows) + segments["region"]) % classes
    right = random.random(rows) < np.linspace(0.6, 0.95, classes)[y]
    frame = pl.DataFrame(
        {"y": y, "p": np.where(right, y, (y + random.integers(1, classes, rows)) % classes), **segments}
    )
    return pe.evaluate(frame, "y", prediction="p", segments=list(LEVELS)).weak_segments()["segment"].to_list()


if __name__ == "__main__":
    random, lines = np.random.default_rng(0), []
    for gap, auc in ((0.36, 0.6), (0.55, 0.65), (0.74, 0.7)):
        firsts = [search(random, 40_000, gap)[:1] == [PLANTED] for _ in range(300)]
        lines.append([f"40,000 rows, AUC {auc} in the pair", "the pair comes first", f"{np.mean(firsts):.1%}"])
    for words, rows, setting in [
        ("40,000 clean rows", 40_000, {}),
        ("the same, prevalence from 5% to 62% by segment", 40_000, {"uneven": True}),
        ("4,000 clean rows, uneven prevalence", 4000, {"uneven": True}),
        ("the same at AUC 0.97", 4000, {"uneven": True, "gap": 2.66, "weak_gap": 2.66}),
        ("4,000 clean rows, uneven prevalence, by `roc_auc`", 4000, {"uneven": True, "metric": "roc_auc"}),
        ("10,000 clean rows, 3% positives, by `roc_auc`", 10_000, {"prevalence": 0.03, "metric": "roc_auc"}),
    ]:
        alarms = [bool(search(random, rows, **setting)) for _ in range(1000)]
        lines.append([words, "any segment is reported", f"{np.mean(alarms):.1%}"])
    alarms = [bool(search_many_classes(random, 4000)) for _ in range(1000)]
    lines.append(
        [
            "4,000 clean rows, five classes in an uneven mix",
            "any segment is reported",
            f"{np.mean(alarms):.1%}",
        ]
    )
    print(markdown(["table", "outcome", "share of tables"], lines))
