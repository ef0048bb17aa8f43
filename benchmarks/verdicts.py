"""How often page one is right, on synthetic tables whose right conclusion is known by construction.

python -m benchmarks.verdicts [SEEDS]
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

import polareval as pe
from benchmarks.printing import markdown

PAGE_ONE = 6  # the verdict and five findings
CLASSES = [f"c{number:02}" for number in range(40)]
SCALE = ["none", "mild", "moderate", "severe"]


@dataclass(frozen=True)
class Kind:
    """A kind of table. `make` gives its findings; the other fields say what must and must not be among them."""

    words: str
    make: Callable[[np.random.Generator], pl.DataFrame]
    verdict: str = "performance"
    leader: str | None = None
    finds: dict[str, str] = field(default_factory=dict)  # codes that page one must have, with words in their text
    never: tuple[str, ...] = ()
    faultless: bool = False  # any warning about the leader is then a false one

    def judged(self, seed):
        """Whether the conclusion is right, and whether a faultless model is blamed."""
        found = self.make(np.random.default_rng(seed))
        verdict, first = found.row(0, named=True), found.head(PAGE_ONE).select("code", "text").rows()
        own = found.filter(pl.col("model") == verdict["model"])
        right = (
            verdict["code"] == self.verdict
            and self.leader in (None, verdict["model"])
            and all(any(code == c and words in text for c, text in first) for code, words in self.finds.items())
            and not own["code"].is_in(self.never).any()
            and not (self.faultless and "critical" in own["severity"])
        )
        return right, self.faultless and (own["severity"] != "info").any()


def expit(logit):
    return 1 / (1 + np.exp(-logit))


def risks(random, rows=4000, centre=-1.0, spread=1.5, by_region=0.0):
    """`true` is the logit from which each label was drawn. `twin` and `other` see it through equal noise."""
    region = random.integers(4, size=rows)
    true = centre + by_region * (region - 1.5) + spread * random.normal(size=rows)
    columns = {"y": random.random(rows) < expit(true), "true": true, "region": region, "id": np.arange(rows)}
    columns |= {name: true + spread * random.normal(size=rows) for name in ("twin", "other")}
    columns |= {"noise": centre + spread * random.normal(size=rows), "plan": random.integers(3, size=rows)}
    return pl.DataFrame(columns).with_columns(
        fold=pl.col("id") % 5, day=pl.date(2026, 1, 1) + pl.duration(days=pl.col("id") * 30 // rows)
    )


def found(frame, scores, metric=None, require=(), **roles):
    """The findings for models given as expressions of logits."""
    columns = {name: 1 / (1 + (-logit).exp()) for name, logit in scores.items()}
    return pe.evaluate(frame.with_columns(**columns), "y", score=list(scores), **roles).findings(metric, require)


TRUE, TWIN, OTHER, NOISE = map(pl.col, ("true", "twin", "other", "noise"))
ALL_ROLES = {"fold": "fold", "segments": ["region", "plan"], "time": "day"}


def one(logit=TRUE, table=None, **options):
    return lambda random: found(risks(random, **(table or {})), {"m": logit}, **options)


def two(good=TRUE, poor=TWIN, table=None, **options):
    return lambda random: found(risks(random, **(table or {})), {"poor": poor, "good": good}, **options)


def in_clusters(random):
    """Two equal models on 60 patients of 20 rows, whose labels and errors go with the patient."""
    frame = risks(random, 60, 0.0)[np.repeat(np.arange(60), 20)]
    jitter = [pl.Series(0.2 * random.normal(size=frame.height)) for _ in range(2)]
    return found(frame, {"a": TWIN + jitter[0], "b": OTHER + jitter[1]}, cluster="id")


def shy(random):
    """The poor model has no score for the rows that it is least sure of, which flatters it."""
    frame = risks(random, centre=0.0).with_columns(poor=TRUE + (TWIN - TRUE) / 2)
    poor = pl.col("poor")
    return found(
        frame, {"poor": pl.when(poor.abs() > poor.abs().quantile(0.3)).then(poor), "good": TRUE}, missing="drop"
    )


def long_form(paired):
    def make(random):
        frame = risks(random, centre=0.0).with_columns(s=1 / (1 + (-TRUE).exp()))
        easy = frame.filter(TRUE.abs() > 0.8)
        both = pl.concat([frame.with_columns(m=pl.lit("all")), easy.with_columns(m=pl.lit("easy"))])
        return pe.evaluate(both, "y", score="s", model="m", id="id" if paired else None).findings()

    return make


def memorised(role):
    def make(random):
        frame = risks(random).with_columns(
            part=pl.when(pl.col("id") % 4 > 0).then(pl.lit("train")).otherwise(pl.lit("test"))
        )
        forest = pl.when(pl.col("part") == "train").then(8 * pl.col("y").cast(int) - 4).otherwise(TWIN)
        return found(frame, {"forest": forest, "good": TRUE}, **{role: "part"})

    return make


def answers(random, rows, classes, right):
    label = random.integers(len(classes), size=rows)
    wrong = (label + random.integers(1, len(classes), rows)) % len(classes)
    return label, [np.where(random.random(rows) < share, label, wrong) for share in right]


def free_text(random):
    label, (good, poor) = answers(random, 2000, CLASSES, (0.9, 0.8))
    rambles = [f"I think {row}" if random.random() < 0.03 else CLASSES[code] for row, code in enumerate(good)]
    frame = pl.DataFrame({"y": np.array(CLASSES)[label], "poor": np.array(CLASSES)[poor], "good": rambles})
    return pe.evaluate(frame, "y", prediction=["poor", "good"]).findings()


def many_classes(random):
    """True probabilities over 40 classes: about 90% right, with each class's AUC near 1."""
    label = random.integers(40, size=2400)
    logits = 3.6 * (random.normal(size=(2400, 40)) + 3.6 * (label[:, None] == np.arange(40)))
    shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    frame = pl.DataFrame(shares, CLASSES).with_columns(y=np.array(CLASSES)[label])
    return pe.evaluate(frame, "y", probabilities={name: name for name in CLASSES}).findings()


def one_weak_class(random):
    label, (guess,) = answers(random, 2000, CLASSES[:8], (0.85,))
    guess = np.where((label == 3) & (random.random(2000) < 0.5), 5, guess)
    return pe.evaluate(pl.DataFrame({"y": label, "m": guess}), "y", prediction="m").findings()


def far_misses(random):
    """The more accurate model's mistakes land anywhere; the other's are one step off."""
    label, (far,) = answers(random, 3000, SCALE, (0.75,))
    near = np.where(random.random(3000) < 0.68, label, np.array([1, 2, 1, 2])[label])
    frame = pl.DataFrame(
        {name: np.array(SCALE)[codes] for name, codes in {"y": label, "far": far, "near": near}.items()}
    )
    return pe.evaluate(frame, "y", prediction=["far", "near"], classes=SCALE).findings()


def tagged(random):
    parts = {tag: risks(random, 1500, centre) for tag, centre in {"a": 0.0, "b": -1.5, "c": -3.0}.items()}
    columns = {tag: part["y"] for tag, part in parts.items()}
    for model, column in {"poor": "twin", "good": "true"}.items():
        columns |= {model + tag: expit(part[column].to_numpy()) for tag, part in parts.items()}
    probabilities = {model: {tag: model + tag for tag in parts} for model in ("poor", "good")}
    return pe.evaluate(pl.DataFrame(columns), {tag: tag for tag in parts}, probabilities=probabilities).findings()


def lazy(random):
    frame = risks(random, 1000, -3.0).with_columns(m=False)
    return pe.evaluate(frame, "y", prediction="m").findings()


def zeros_and_ones(random):
    frame = risks(random, centre=0.0).with_columns(m=(TRUE > 0).cast(float))
    return pe.evaluate(frame, "y", score="m").findings()


def where(condition, then, otherwise=TRUE):
    return pl.when(condition).then(then).otherwise(otherwise)


RARE, LARGE, EVEN = {"rows": 40_000, "centre": -5.4}, {"rows": 12_000}, {"centre": 0.0}
WEST = pl.col("region") == 0
BY_REGION = {"segments": ["region", "plan"]}
NO_BLAME_AT_HALF = ("no_gain", "accuracy_misleads", "better_threshold")
GOOD = {"verdict": "clear_lead", "leader": "good"}
COST = pe.Metric("savings", lambda c: 90 * c.tp - 10 * c.fp, higher_is_better=True)

KINDS = [
    Kind("True risks, with folds, segments and days", one(**ALL_ROLES), never=NO_BLAME_AT_HALF, faultless=True),
    Kind("True risks on 300 rows", one(table={"rows": 300}), faultless=True),
    Kind("True risks of a 1% event", one(table=RARE, **BY_REGION), never=NO_BLAME_AT_HALF, faultless=True),
    Kind(
        "True risks, in segments whose prevalence runs from 7% to 60%",
        one(table={"rows": 20_000, "centre": -1.4, "by_region": 1.3}, **BY_REGION),
        faultless=True,
    ),
    Kind(
        "True risks at a chosen threshold of 0.1",
        one(threshold=0.1, **ALL_ROLES),
        finds={"net_benefit": "beats"},
        never=NO_BLAME_AT_HALF,
        faultless=True,
    ),
    Kind("True probabilities of 40 classes, 90% right", many_classes, never=("possible_leakage",), faultless=True),
    Kind("An easy task, at an AUC of 0.995", one(table={"centre": 0.0, "spread": 14.0}), faultless=True),
    Kind(
        "A score of only 0 and 1",
        zeros_and_ones,
        finds={"beats_baseline": ""},
        never=("miscalibrated",),
        faultless=True,
    ),
    Kind("Risks 0.3 too high on the logit scale", one(TRUE + 0.3), finds={"miscalibrated": "too high"}),
    Kind("Risks of 1.3% where 1% happens", one(TRUE + 0.3, RARE), finds={"miscalibrated": "too high"}),
    Kind("Risks that are too extreme", one(1.5 * TRUE, EVEN), finds={"miscalibrated": "too extreme"}),
    Kind(
        "Risks too low in one region",
        one(where(WEST, TRUE - 0.6), LARGE, **BY_REGION),
        finds={"miscalibrated_segment": "too low where region = 0"},
    ),
    Kind(
        "Scores that are noise in one region",
        one(where(WEST, NOISE), **BY_REGION),
        finds={"weak_segment": "region = 0"},
    ),
    Kind(
        "More false alarms in one region",
        one(where(WEST, TRUE + 1), threshold=0.5, **BY_REGION),
        finds={"group_gap": "by region"},
    ),
    Kind(
        "Scores that are noise in one fold",
        one(where(pl.col("fold") == 2, NOISE), fold="fold"),
        finds={"unstable_folds": "fold 2"},
    ),
    Kind(
        "Scores that decay over a month",
        one(where(pl.col("id") > 8000, TWIN), LARGE, time="day"),
        finds={"decline_over_time": ""},
    ),
    Kind("Scores the wrong way round", one(-TRUE), finds={"inverted_scores": ""}),
    Kind("A constant score", one(0 * TRUE - 1), finds={"chance_level": ""}),
    Kind(
        "A label that leaked into the scores",
        one(12 * pl.col("y").cast(int) + NOISE - 5),
        finds={"possible_leakage": ""},
    ),
    Kind("Always the commonest class", lazy, finds={"no_gain": "no better than guessing"}),
    Kind(
        "Inflated risks that do harm at a threshold of 0.3",
        one(TRUE + 3, {"centre": -3.0}, threshold=0.3),
        finds={"no_net_benefit": "worse than flagging no one"},
    ),
    Kind("One class of eight missed half the time", one_weak_class, finds={"weak_class": "“3”"}),
    Kind("A requirement that no threshold meets", one(NOISE, require="precision >= 0.9"), "requirements_unmet"),
    Kind("Two equal models", two(TWIN, OTHER), "no_clear_lead"),
    Kind(
        "Five equal models",
        lambda random: found(risks(random), {str(i): TRUE + pl.Series(random.normal(size=4000)) for i in range(5)}),
        "no_clear_lead",
    ),
    Kind("Two equal models, on 60 patients of 20 rows", in_clusters, "no_clear_lead"),
    Kind(
        "Two equal models on different scales, under a requirement",
        two(TWIN - 1, 2 * OTHER + 1, metric="recall", require="precision >= 0.5"),
        "no_clear_lead",
    ),
    Kind("Two equal models on different scales, on F1", two(TWIN - 1, 2 * OTHER + 1, metric="f1"), "no_clear_lead"),
    Kind(
        "Two equal models, one with a scale that differs from fold to fold",
        two(TWIN + pl.col("fold"), OTHER, fold="fold"),
        "no_clear_lead",
    ),
    Kind("One model's scores, twice, on rows that cannot be paired", long_form(False), "different_rows"),
    Kind("The same, paired by id", long_form(True), "no_clear_lead"),
    Kind("A better model", two(**ALL_ROLES), **GOOD, faultless=True),
    Kind("A better model, of an event too rare to reach 0.5", two(poor=TWIN + 4, table=RARE), **GOOD, faultless=True),
    Kind(
        "A better model, where only the worse meets a requirement at 0.5",
        two(TRUE + 2, TWIN - 1, metric="recall", require="precision >= 0.6", fold="fold"),
        **GOOD,
    ),
    Kind(
        "A better model, on recall, against one that flags more",
        two(poor=TWIN + 2, metric="recall"),
        **GOOD,
        faultless=True,
    ),
    Kind(
        "A better model, on the user's own costs", two(poor=TWIN + 2, table=LARGE, metric=COST), **GOOD, faultless=True
    ),
    Kind(
        "A better model at a chosen threshold, where the other has the higher F1",
        two(poor=TRUE - 2, threshold=0.1),
        **GOOD,
        faultless=True,
    ),
    Kind("A better model, where the worse skips its hardest rows", shy, **GOOD),
    Kind(
        "A better model, whose scale differs from fold to fold",
        two(TRUE + 3 * (pl.col("fold") - 2), fold="fold"),
        **GOOD,
    ),
    Kind(
        "A better model, against one that memorised its training rows",
        memorised("sample"),
        **GOOD,
        finds={"overfit": "forest"},
    ),
    Kind("The same, with the samples given as a segment", memorised("segments"), **GOOD, finds={"overfit": "forest"}),
    Kind("A better model, with 3% of its answers in free text", free_text, **GOOD, finds={"invalid_answers": ""}),
    Kind("A better model, of three tags", tagged, **GOOD, faultless=True),
    Kind(
        "Ordered classes, where the less accurate model misses by less",
        far_misses,
        "clear_lead",
        "far",
        {"order_matters": "near"},
    ),
]


if __name__ == "__main__":
    seeds, lines, all_right, all_blamed = int(sys.argv[1]) if sys.argv[1:] else 200, [], [], []
    for place, kind in enumerate(KINDS):
        right, blamed = np.array([kind.judged([place, seed]) for seed in range(seeds)]).mean(axis=0)
        conclusion = ", ".join(f"`{code}`" for code in [kind.verdict, *kind.finds])
        lines.append([kind.words, conclusion, f"{right:.1%}", f"{blamed:.1%}" if kind.faultless else ""])
        all_right.append(right)
        all_blamed += [blamed] if kind.faultless else []
        print(*lines[-1], file=sys.stderr, flush=True)
    lines.append(["**All**", "", f"**{np.mean(all_right):.1%}**", f"**{np.mean(all_blamed):.1%}**"])
    print(markdown(["table", "right conclusion", "reached", "faultless model blamed"], lines))
