"""What passes, what fails, and what is an error because nothing was checked."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import recall_score, roc_auc_score
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep

import polareval as pe

DAY = pl.col("at").dt.day()
PSI = '[[rules]]\nmetric = "score_psi"\nmax = 0.2'


def rule(metric="roc_auc", **keys):
    return f'[[rules]]\nmetric = "{metric}"\n' + "".join(f"{key} = {value!r}\n" for key, value in keys.items())


def failed(result, *columns):
    return result.checks.filter(status="fail").select(columns).rows()


def recalls(*days):
    """A night for each (hits, positives, segment), with as many negatives, all of them right."""
    return pl.concat(
        pl.DataFrame({"y": [1] * rows + [0] * rows, "gbm": [1.0] * hits + [0.0] * (2 * rows - hits)}).with_columns(
            at=pl.date(2026, 3, day), region=pl.lit(region)
        )
        for day, hits, rows, region in days
    )


def test_a_limit_is_judged_on_the_value_and_the_limit_itself_passes(audit):
    audit.write(
        recalls((5, 80, 100, "east")),
        rule("recall", min=0.8) + rule("recall", max=0.79) + rule("fnr", min=0.3),
    )
    assert audit.run(5).checks.select("status", "reason").rows() == [
        ("pass", "Recall of gbm is 0.800, and must be at least 0.8."),
        ("fail", "Recall of gbm is 0.800, over the maximum of 0.79."),
        ("fail", "False negative rate of gbm is 0.200, under the minimum of 0.3."),
    ]


def test_a_change_is_measured_against_the_days_before(audit, nights):
    frame = nights(broken=[6], where="west")
    result = audit.write(frame, rule(max_drop=0.02, by="region"), score=["gbm", "logit"]).run(6)
    west = frame.filter(region="west")
    days = [west.filter(day == DAY) for day in range(2, 7)]
    aucs = [roc_auc_score(part["y"], part["gbm"]) for part in days]
    expected = pytest.approx([aucs[-1], np.average(aucs[:-1], weights=list(map(len, days[:-1])))])
    assert failed(
        result,
        "model",
        "segment",
    ) == [("gbm", "region = west")]
    assert list(*failed(result, "value", "reference")) == expected
    stored = audit.stored(6)
    assert stored["checks"][1]["segment"] == {"region": "west"}
    assert (stored["format_version"], stored["status"], stored["rows"]["total"]) == (2, "fail", 600)


@pytest.mark.parametrize("metric", ["fpr", "brier", "log_loss"])
def test_where_lower_is_better_a_drop_is_a_rise(audit, nights, metric):
    audit.write(nights(broken=[1, 2, 3, 4, 9]), rule(metric, max_drop=0.01))
    assert audit.statuses(5, 9) == ["pass", "fail"]


@pytest.mark.parametrize("hits", range(140, 164, 3))
def test_one_change_fails_when_newcombes_interval_says_so(audit, hits):
    audit.write(recalls((4, 1800, 2000, ""), (5, hits, 200, "")), rule("recall", max_drop=0.06))
    upper = confint_proportions_2indep(hits, 200, 1800, 2000, method="newcomb", alpha=0.02)[1]
    assert audit.run(5).status == ("fail" if upper + 1 / 200 < -0.06 else "pass")  # with one row to spare


@pytest.mark.parametrize("metric", ["roc_auc", "fpr"])
def test_many_small_segments_with_rare_positives_stay_quiet(audit, metric):
    random, groups = np.random.default_rng(0), 3000
    score = 1 / (1 + np.exp(3.5 - 1.4 * random.normal(size=groups * 500)))
    frame = pl.DataFrame({"y": random.random(len(score)) < score, "gbm": score}).with_columns(
        at=pl.date(2026, 3, 1 + pl.row_index() // groups % 5), region=pl.row_index() % groups
    )
    assert audit.write(frame, rule(metric, max_drop=0, by="region")).run(5).status == "pass"


def test_a_drop_that_fails_alone_is_noise_among_many_checks(audit):
    dip = [(4, 900, 1000, "r0"), (5, 162, 200, "r0")]
    steady = [night for i in range(1, 30) for night in [(4, 900, 1000, f"r{i}"), (5, 180, 200, f"r{i}")]]
    change = rule("recall", max_drop=0.02, by="region")
    alone = audit.write(recalls(*dip), change).run(5)
    among = audit.write(recalls(*dip, *steady), change).run(5)
    assert (alone.status, among.status) == ("fail", "pass")
    holm = multipletests([alone.checks["p_adjusted"][0], *[0.8] * 29], method="holm")[1]
    assert among.checks["p_adjusted"][0] == pytest.approx(holm[0])
    assert among.checks["reason"][0].endswith("0.090 worse, where 0.02 is allowed, but noise could explain that.")


def test_a_baseline_rule_compares_models_on_the_same_rows(audit, nights):
    # Swapping the scores of a few rows costs far less than the noise in either AUC, but pairing sees it.
    worse = pl.when(pl.row_index() % 12 == 0).then(pl.col("gbm").reverse()).otherwise("gbm")
    frame = nights(1, rows=4000).with_columns(copy="gbm", worse=worse)
    rules = rule(max_drop=0, baseline="gbm") + rule(max_drop=0.2, baseline="gbm", by="region")
    result = audit.write(frame, rules, score=["gbm", "copy", "worse"], time=None, window="").run(1)
    assert result.checks.height == 2 + 4
    assert failed(result, "model", "reference") == [("worse", pytest.approx(roc_auc_score(frame["y"], frame["gbm"])))]


def test_without_a_time_column_the_whole_table_is_a_gate(audit, cli, samples):
    keys = {"source": str(samples / "visits.csv"), "label": "frequent", "score": "boosting", "time": None}
    for least, code in ((0.6, 0), (0.9, 1)):
        assert cli("audit", audit.write(None, rule(min=least), window="", **keys).config).exit_code == code


def test_each_class_of_many_is_checked_and_drift_needs_no_labels(audit):
    random = np.random.default_rng(0)
    label = random.integers(0, 3, 3000)
    day = np.repeat([4, 5], 1500)
    evidence = np.exp(random.normal(size=(3000, 3)) + 2 * np.eye(3)[label] - 3 * np.outer(day == 5, [0, 0, 1]))
    frame = pl.DataFrame(evidence / evidence.sum(axis=1, keepdims=True), list("abc")).with_columns(
        y=np.array(list("abc"))[label], at=pl.date(2026, 3, pl.Series(day))
    )
    audit.write(frame, rule("recall", max_drop=0.02) + PSI, score=None, data='probabilities = {a="a", b="b", c="c"}')
    result, now = audit.run(5), frame.filter(DAY == 5)
    guess = np.array(list("abc"))[now.select(*"abc").to_numpy().argmax(axis=1)]
    assert result.checks["value"][:3].to_list() == pytest.approx(recall_score(now["y"], guess, average=None))
    assert {("recall", "c"), ("score_psi", "c")} <= set(failed(result, "metric", "class"))
    assert ("recall", "a") not in failed(result, "metric", "class")


def test_drift_is_caught_before_any_label_has_come(audit, nights):
    frame = nights().with_columns(gbm=pl.when(DAY == 6).then(pl.col("gbm") ** 2).otherwise("gbm"))
    assert audit.write(frame.drop("y"), PSI, label=None).statuses(5, 6) == ["pass", "fail"]
    assert audit.write(frame.with_columns(y=None), PSI).run(5).rows["waiting"] == 600
    both = audit.write(frame.with_columns(y=pl.when(DAY < 6).then("y")), PSI + "\n" + rule(min=0.5)).run(6)
    assert (both.status, failed(both, "metric")) == ("fail", [("score_psi",)])


def test_a_high_index_in_a_few_rows_is_not_drift(audit, nights):
    result = audit.write(nights(rows=60), PSI + '\nby = "region"', window="min_rows = 10").run(9)
    assert result.checks["value"].max() > 0.2 and result.status == "pass"


@pytest.mark.parametrize(
    ("change", "rules", "why"),
    [
        (lambda f: f.filter(DAY != 5), rule(min=0.5), "There are no rows on 2026-03-05."),
        (lambda f: f.clear(), rule(min=0.5), "There are no rows on 2026-03-05."),
        (lambda f: f.drop("gbm"), rule(min=0.5), 'no column "gbm"'),
        (lambda f: f, rule(min=0.5, by="regoin"), 'Did you mean "region"?'),
        (lambda f: f.with_columns(at=DAY.cast(int)), rule(min=0.5), "not dates or times"),
        (
            lambda f: f.with_columns(y=pl.when(pl.row_index() % 10 == 0).then("y")),
            rule(min=0.5),
            "There are 60 labelled rows, and min_rows asks for 100. 540 rows are waiting",
        ),
        (
            lambda f: f.with_columns(gbm=pl.when(pl.row_index() % 10 > 0).then("gbm")),
            rule(min=0.5),
            '"gbm" is missing in 60 rows',
        ),
        (lambda f: f, rule(min=0.5) + rule(min=0.5, by="region", min_rows=999), "Rule 2 checked nothing."),
        (lambda f: f.filter(DAY >= 5), rule(max_drop=0.1), "its reference, 2026-03-01 to 2026-03-04, has 0"),
        (lambda f: f.filter(DAY >= 5), PSI, "Rule 1 checked nothing."),
        (lambda f: f.with_columns(y=0), rule(min=0.5), "only one class"),
        (lambda f: f.with_columns(gbm=0.0), rule("precision", min=0.1), "Rule 1 checked nothing of gbm."),
        (lambda f: f.with_columns(pl.col("gbm") * 100), rule("recall", min=0.1), "give threshold"),
    ],
)
def test_nothing_passes_unchecked(audit, nights, cli, change, rules, why):
    audit.write(change(nights()), rules, score=["logit", "gbm"])
    done = cli("audit", audit.config, "--date", "2026-03-05")
    assert done.exit_code == 2 and why in done.stderr
    assert audit.stored(5)["status"] == "error" and why in audit.stored(5)["errors"][0]
    assert pe.audit_history(audit.output)["audit_status"].unique().to_list() == ["error"]


def test_a_model_whose_scores_are_all_dropped_is_an_error(audit, nights):
    audit.write(nights().with_columns(gbm=None), rule(min=0.5), score=["logit", "gbm"], missing="drop")
    assert '"gbm"' in audit.run(5).errors[0]


@pytest.mark.parametrize("blank", ["", "NA"])
def test_unlabelled_rows_are_counted_as_waiting(audit, nights, blank):
    frame = nights().with_columns(y=pl.when(pl.row_index() % 4 > 0, DAY < 6).then("y"))
    frame.write_csv(audit.folder / "rows.csv", null_value=blank)
    result = audit.write(source="rows.csv").run(5)
    assert (result.status, result.rows["labelled"], result.rows["waiting"]) == ("pass", 450, 150)
    assert (audit.run(6).status, audit.stored(6)["rows"]["waiting"]) == ("pending", 600)


def test_missing_scores_on_one_night_do_not_stop_the_next(audit, nights):
    frame = nights().with_columns(gbm=pl.when((DAY != 5) | (pl.row_index() % 2 == 0)).then("gbm"))
    assert audit.write(frame).statuses(5, 6) == ["error", "pass"]
    assert audit.write(missing="drop").run(5).rows.items() >= {"total": 600, "dropped": 300, "waiting": 0}.items()


def test_a_small_segment_is_skipped_and_a_rare_one_may_be_absent(audit, nights):
    region = pl.when(pl.row_index() % 300 == 0, DAY != 5).then(pl.lit("rare"))
    region = region.when(pl.row_index() % 20 == 1).then(pl.lit("small")).otherwise("region")
    result = audit.write(nights().with_columns(region=region), rule(min=0.5, by="region")).run(5)
    assert result.verdict == "2 checks passed, and 1 skipped."
    assert "small cannot be judged: it has 30 labelled rows" in result.checks.filter(status="skipped")["reason"][0]


@pytest.mark.parametrize("keys", [{"rules": rule(min=0.5, by="region")}, {"segments": "region"}])
def test_a_segment_that_is_gone_fails_until_it_is_back(audit, nights, keys):
    audit.write(nights(13).filter((pl.col("region") == "east") | ~DAY.is_between(5, 12)), **keys)
    assert audit.statuses(5, 12) == ["fail", "fail"]
    assert [(check["segment"], check["since"]) for check in audit.stored(12)["checks"] if check["since"]] == [
        ({"region": "west"}, "2026-03-05")
    ]
    back = audit.run(13)
    assert back.status == "pass" and "are back" in back.recovered[0].reason


def test_labels_that_all_turn_negative_in_a_segment_fail_and_late_ones_do_not(audit, nights):
    west = pl.col("region") == "west"
    labels = pl.when(west, DAY == 5).then(None).when(west, DAY == 6).then(0).otherwise("y")
    audit.write(nights().with_columns(y=labels), rule(max_drop=0.02, by="region"))
    assert audit.statuses(5, 6, 7) == ["pending", "fail", "pass"]
    assert audit.stored(6)["checks"][0]["reason"].startswith("Rows labelled positive in region = west are gone")


def test_in_long_data_a_model_may_arrive_but_not_vanish(audit, nights):
    long = nights().unpivot(["gbm", "logit"], index=["at", "y", "region"], variable_name="name", value_name="p")
    long = long.filter((pl.col("name") == "gbm") | DAY.is_between(5, 7))
    audit.write(long, score="p", model="name", segments="region")
    assert audit.statuses(5, 7) == ["pass", "pass"]
    assert failed(audit.run(8), "model", "metric", "segment") == [("logit", "rows", None)]


def test_counts_stand_for_rows(audit, nights):
    frame = nights(broken=[5]).with_columns(pl.col("at").dt.date(), pl.col("gbm").round(1))
    rules = rule(max_drop=0.02) + PSI
    plain = audit.write(frame, rules).run(5)
    counted = audit.write(frame.group_by("at", "y", "gbm").len(), rules, count="len").run(5)
    assert counted.rows == plain.rows
    assert counted.checks["value"].to_list() == pytest.approx(plain.checks["value"].to_list())
