"""How often 95% intervals cover the truth, and how often `compare` rejects a true null, on synthetic tables.

python -m benchmarks.coverage [TRIALS]

Every trial is a group of one long table, so that a single call measures them all.
"""

import sys
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np
import polars as pl

import polareval as pe
from benchmarks.printing import markdown
from polareval.engine.metrics.registry import resolve

POPULATION = 3_000_000
OWN = pe.Metric("savings per row (a user's own)", lambda c: (90 * c.tp - 10 * c.fp) / c.total)
BINARY = [
    "tp", "fp", "fn", "tn", "accuracy", "precision", "recall", "specificity", "npv", "f1", "f2", "f0.5", "jaccard",
    "balanced_accuracy", "mcc", "kappa", "lr_positive", "lr_negative", "diagnostic_odds_ratio", "net_benefit",
    "prevalence", "selection_rate", "accuracy_gain", "roc_auc", "average_precision", "ks", "roc_auc@fpr=0.1",
    "recall@fpr=0.1", "recall@fpr=0.01", "precision@recall=0.8", "precision@top=10%", "recall@top=10%", "brier",
    "brier_skill", "log_loss", "observed_expected", "calibration_slope", "calibration_intercept", "ece",
]  # fmt: skip
MANY = [
    "accuracy", "balanced_accuracy", "mcc", "kappa", "kappa_linear", "kappa_quadratic", "class_distance",
    "f1_macro", "precision_macro", "f1_weighted", "roc_auc_macro", "roc_auc_micro", "roc_auc_ovo",
    "average_precision_macro", "top2_accuracy", "brier", "brier_skill", "log_loss",
]  # fmt: skip
TAGGED = [
    "accuracy", "hamming_loss", "f1_macro", "f1_micro", "f1_samples", "roc_auc_macro", "average_precision_micro",
]  # fmt: skip
COMPARED = [
    "roc_auc", "accuracy", "balanced_accuracy", "precision", "recall", "f1", "mcc", "net_benefit",
    "average_precision", "ks", "recall@fpr=0.1", "precision@top=10%", "brier", "log_loss", "calibration_slope",
    "ece",
]  # fmt: skip


def noise(random, cluster, alike):
    """Standard normal, with this correlation within a cluster."""
    return alike**0.5 * random.normal(size=cluster[-1] + 1)[cluster] + (1 - alike) ** 0.5 * random.normal(
        size=len(cluster)
    )


def binary(random, cluster, prevalence=0.3, auc=0.8):
    """Two equally good, calibrated models whose errors correlate at 0.6."""
    gap = NormalDist().inv_cdf(auc) * 2**0.5
    y, shared, scores = noise(random, cluster, 0.4) < NormalDist().inv_cdf(prevalence), noise(random, cluster, 0.4), {}
    for name in "st":
        x = gap * y + 0.6**0.5 * shared + 0.4**0.5 * noise(random, cluster, 0.4)
        scores[name] = 1 / (1 + np.exp(-gap * (x - gap / 2)) * (1 - prevalence) / prevalence)
    return pl.DataFrame({"y": y, **scores, "w": random.lognormal(-0.125, 0.5, len(y))})


def multiclass(random, cluster, lone=False):
    """Two equally good models of three classes. With `lone`, the third class is one row in every 200."""
    shares = np.array([0.45, 0.35, 0.2])
    y = np.digitize(noise(random, cluster, 0.4), [NormalDist().inv_cdf(share) for share in (0.45, 0.8)])
    if lone:
        y = np.where(np.arange(len(y)) % 200 == 0, 2, y % 2)
    columns = {"y": y}
    for name in "st":
        errors = np.column_stack([noise(random, cluster, 0.4) for _ in shares])
        odds = shares * np.exp(1.2 * (errors + 1.2 * (y[:, None] == np.arange(3))))
        columns |= {f"{name}{k}": odds[:, k] / odds.sum(1) for k in range(3)}
    return pl.DataFrame(columns)


def tagged(random, cluster):
    leaning, columns = [noise(random, cluster, 0.4) for _ in range(2)], {}
    for k in range(5):
        columns[f"y{k}"] = leaning[0] + noise(random, cluster, 0.4) > 0.4 * k
        columns[f"s{k}"] = 1 / (1 + np.exp(1 - 2 * columns[f"y{k}"] - leaning[1] - noise(random, cluster, 0.4)))
    return pl.DataFrame(columns)


@dataclass
class Setting:
    units: int  # rows, or clusters
    roles: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)

    def trials(self, make, count):
        """Clusters hold 10 rows on average, and the largest of 40 about 45."""
        random, units = np.random.default_rng(self.units), self.units * count
        sizes = np.ceil(random.lognormal(1.93, 0.8, units)).astype(int) if "cluster" in self.roles else 1
        cluster = np.repeat(np.arange(units), sizes)
        return make(random, cluster, **self.options).with_columns(cluster=cluster, trial=cluster // self.units)


def coverage(make, names, roles, setting, trials):
    """For each metric, the percentage of intervals that hold the truth, and of tables that have one."""
    roles = roles | setting.roles
    population = make(np.random.default_rng(0), np.arange(POPULATION), **setting.options)
    truth = pe.evaluate(population, **roles | {"cluster": None}, confidence=None).metrics(names)
    # The models are calibrated, so the true calibration error is 0.
    truth = truth.select("metric", truth=pl.when(pl.col("metric") != "ece").then("value").otherwise(0))
    found = pe.evaluate(setting.trials(make, trials), **roles).metrics(names, by="trial").join(truth, on="metric")
    totals = [metric.name for metric in map(resolve, names) if metric.is_total]
    truth = pl.col("truth") * pl.when(pl.col("metric").is_in(totals)).then(pl.col("n") / POPULATION).otherwise(1)
    held = truth.is_between("lower", "upper")
    return {
        name: shown(*row) for name, *row in found.group_by("metric").agg(held.mean(), n=held.count() / trials).rows()
    }


def rejections(make, names, roles, setting, trials):
    found = pe.evaluate(setting.trials(make, trials), **roles | setting.roles).compare(names, by="trial")
    rejected = pl.col("p_value") < 0.05
    return {
        name: shown(*row)
        for name, *row in found.group_by("metric").agg(rejected.mean(), n=rejected.count() / trials).rows()
    }


def shown(share, given):
    return "none" if given < 0.05 else f"{100 * share:.1f}" + (f" ({given:.0%})" if given < 0.9 else "")


def show(measure, make, names, roles, settings, trials):
    columns = [measure(make, names, roles, setting, trials) for setting in settings.values()]
    titles = [resolve(name).name for name in names]
    print(
        markdown(["metric", *settings], [[f"`{name}`", *(column[name] for column in columns)] for name in titles]),
        flush=True,
    )


PLAIN = {"1,000 rows": Setting(1000), "80 rows": Setting(80)}
CLUSTERED = {f"{units} clusters": Setting(units, {"cluster": "cluster"}) for units in (300, 40)}
RARE = {
    "1,000, 2% positive": Setting(1000, {"threshold": 0.05}, {"prevalence": 0.02}),
    "200, 1% positive": Setting(200, {"threshold": 0.02}, {"prevalence": 0.01}),
}
HARD = {"1,000, weighted": Setting(1000, {"weight": "w"}), **RARE, "80, AUC 0.95": Setting(80, {}, {"auc": 0.95})}
LONE = {"200, a class of one row": Setting(200, {}, {"lone": True})}

if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 4000
    models = {name: {k: f"{name}{k}" for k in range(3)} for name in "st"}
    ordered = {"label": "y", "classes": [0, 1, 2]}
    tags = {"label": {k: f"y{k}" for k in range(5)}, "probabilities": {k: f"s{k}" for k in range(5)}}
    show(coverage, binary, [*BINARY, OWN], {"label": "y", "score": "s"}, PLAIN | HARD | CLUSTERED, trials)
    show(coverage, multiclass, MANY, ordered | {"probabilities": models["s"]}, PLAIN | LONE | CLUSTERED, trials)
    show(coverage, tagged, TAGGED, tags, PLAIN | CLUSTERED, trials)
    show(rejections, binary, COMPARED, {"label": "y", "score": ["s", "t"]}, PLAIN | RARE | CLUSTERED, trials)
    pooled = ["balanced_accuracy", "f1_macro", "kappa_quadratic", "roc_auc_macro", "roc_auc_ovo"]
    show(rejections, multiclass, pooled, ordered | {"probabilities": models}, PLAIN | LONE | CLUSTERED, trials)
