"""The verdict and `rank` agree, and rest on the rows, classes, folds and thresholds that they should."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.stats import ttest_rel
from sklearn.metrics import f1_score, recall_score, roc_auc_score

import polareval as pe
from benchmarks.verdicts import KINDS
from polareval.analysis import comparison
from polareval.errors import NeedsRows


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.words)
def test_a_table_whose_answer_is_known_gets_it(kind):
    """Any one table may mislead by chance, so the best two of three must be right and blameless."""
    outcomes = (kind.judged(seed) == (True, False) for seed in range(3))
    assert any(outcomes) and any(outcomes)


def test_the_verdict_comes_first_and_quotes_the_leader_and_its_margin(visits, samples):
    rows = pl.read_csv(samples / "visits.csv")
    best, second = (roc_auc_score(rows["frequent"], rows[name]) for name in ("boosting", "logistic"))
    verdict = visits.findings().row(0, named=True)
    assert (verdict["code"], verdict["model"]) == ("clear_lead", "boosting")
    assert f"at {best:.3f} (" in verdict["text"]
    assert f"margin over “logistic” is {best - second:.3f} (0." in verdict["text"]


def test_a_lead_is_a_positive_margin_where_lower_is_better(visits, samples):
    rows = pl.read_csv(samples / "visits.csv")
    best, second = (((rows[name] - rows["frequent"]) ** 2).mean() for name in ("boosting", "logistic"))
    assert f"margin over “logistic” is {second - best:.3f} (" in visits.findings("brier")["text"][0]


def test_a_lead_within_noise_is_not_called_real(party):
    assert party.findings()["code"][0] == "no_clear_lead"


def test_equal_models_tie(tallied):
    assert "“a” and “b” tie on F1" in tallied(a=(40, 10, 10, 40), b=(40, 10, 10, 40)).findings()["text"][0]


def test_a_requirement_changes_the_verdict(said, tallied):
    evaluation = tallied(A=(15, 10, 5, 70), B=(5, 0, 15, 80))
    assert evaluation.findings()["model"][0] == "A"
    found = said(evaluation, require=["precision >= 0.9"])
    assert found["performance"]["text"].startswith("“B” alone meets precision >= 0.9")
    assert "it is 0.600" in found["ruled_out"]["text"]
    assert found["requirement_uncertain"]["model"] == "B"


def test_a_requirement_that_no_threshold_meets_says_so(said, healthy):
    assert "threshold_unreachable" in said(pe.evaluate(healthy(), "y", score="noise"), require="precision > 0.9")


def test_a_metric_that_no_model_can_have_is_the_verdict(tallied):
    assert tallied(m=(4, 1, 1, 4)).findings("roc_auc").row(0)[:2] == ("metric_undefined", "critical")


def test_a_comparison_that_needs_rows_is_left_out_and_said_to_be(said, party, monkeypatch):
    def refuse(*_):
        raise NeedsRows("The rows are on a cluster.")

    monkeypatch.setattr(comparison, "compare", refuse)
    found = said(party)
    assert "untested_lead" in found
    assert "The rows are on a cluster." in found["left_out"]["text"]


def test_no_threshold_is_offered_for_a_requirement_that_a_threshold_cannot_change(said, healthy):
    found = said(pe.evaluate(healthy(), "y", score="s"), require=["accuracy > 0.1", "roc_auc > 0.99"])
    assert "It needs roc_auc > 0.99, but it is 0.8" in found["requirements_unmet"]["text"]
    assert not any("At another threshold" in row["text"] for row in found.values())


def with_rival(rows, blur=1.0):
    """A worse model, `rival`: the logit of `s` with noise added."""
    logit = (pl.col("s") / (1 - pl.col("s"))).log() + pl.Series(np.random.default_rng(1).normal(0, blur, rows.height))
    return rows.with_columns(rival=1 / (1 + (-logit).exp()))


@pytest.mark.parametrize(
    "options", [{}, {"require": "precision >= 0.4"}, {"name": "f1"}, {"name": "recall"}, {"name": "brier"}], ids=str
)
def test_rank_puts_first_the_model_that_the_verdict_names(visits, options):
    top, verdict = (
        visits.rank(**options).row(0, named=True),
        visits.findings(*[options.get("name"), options.get("require")]),
    )
    assert top["model"] == verdict["model"][0] != "naive_bayes"
    assert f"at {top['value']:.3f} (" in verdict["text"][0]


def test_under_a_requirement_each_model_is_cut_at_its_own_threshold_and_held_out(visits):
    best = visits.best_threshold("recall", "precision >= 0.4").sort("held_out", descending=True)
    ranked = visits.rank("recall", "precision >= 0.4")
    assert ranked["model"].to_list() == best["model"].to_list() == ["boosting", "logistic", "naive_bayes"]
    assert ranked["value"].to_list() == approx(best["held_out"].to_list())


def test_flagging_more_does_not_win_on_recall(healthy):
    rows = with_rival(healthy()).with_columns(pl.col("rival") ** 0.1)
    ranked = pe.evaluate(rows, "y", score=["rival", "s"]).rank("recall")
    top = rows.top_k(rows["y"].sum(), by="s")
    assert ranked.select("model", "value").row(0) == ("s", approx(top["y"].mean()))


@pytest.mark.parametrize("metric", ["recall", "precision", pe.Metric("caught", lambda c: c.tp / (c.tp + c.fn))])
def test_tied_scores_do_not_win_by_flagging_more_or_fewer(metric):
    score = np.arange(1000) / 1000
    label = (np.arange(1000) % 10 < 10 * score.round(1) - 1) & (score > 0.1)
    scores = {"capped": np.minimum(score, 0.3), "top only": score * (score > 0.97), "good": score}
    evaluation = pe.evaluate(label=label, score=scores)
    ranked, positives = evaluation.rank(metric), label.sum()
    assert ranked.select("model", "value").row(0) == ("good", approx(label[-positives:].mean(), abs=0.002))
    assert ranked.filter(model="capped")["value"].item() == approx(label[300:].mean(), abs=0.002)
    assert "shares out ties" in ranked["note"][0]
    assert evaluation.findings(metric).row(0)[:3] == ("clear_lead", "info", "good")


def test_models_with_different_rows_each_break_even_on_their_own():
    tied = pl.DataFrame({"m": "A", "y": [1] * 8 + [0] * 2, "s": [0.9] * 6 + [0.5] * 4})
    other = pl.DataFrame({"m": "B", "y": [1, 0, 1] + [0] * 7, "s": np.linspace(0.9, 0.1, 10)})
    ranked = pe.evaluate(pl.concat([tied, other]), "y", score="s", model="m").rank("recall")
    assert ranked.select("model", "value").rows() == [("A", 6 / 8), ("B", 1 / 2)]


def test_a_chosen_threshold_is_not_moved(healthy):
    rows = healthy()
    ranked = pe.evaluate(rows, "y", score="s", threshold=0.7).rank("recall")
    assert ranked["value"][0] == approx(recall_score(rows["y"], rows["s"] >= 0.7))


def test_models_are_ranked_on_the_rows_that_all_of_them_have(healthy):
    rows = with_rival(healthy(), 0.6).with_columns(rival=pl.when((pl.col("rival") - 0.5).abs() > 0.2).then("rival"))
    evaluation, shared = pe.evaluate(rows, "y", score=["rival", "s"], missing="drop"), rows.drop_nulls()
    assert evaluation.value("roc_auc", "rival") > evaluation.value("roc_auc", "s")
    expected = [(name, approx(roc_auc_score(shared["y"], shared[name]))) for name in ("s", "rival")]
    assert evaluation.rank().select("model", "value").rows() == expected
    assert f"on the {shared.height:,} rows that every model has" in evaluation.findings()["text"][0]


@pytest.mark.parametrize(("pairing", "code"), [(None, "different_rows"), ("id", "no_clear_lead")])
def test_an_easy_subset_of_the_same_scores_does_not_lead(healthy, pairing, code):
    rows = healthy().with_row_index("id")
    easy = rows.filter((pl.col("s") - 0.5).abs() > 0.2)
    both = pl.concat([rows.with_columns(m=pl.lit("all")), easy.with_columns(m=pl.lit("easy"))])
    assert pe.evaluate(both, "y", score="s", model="m", id=pairing).findings()["code"][0] == code


def test_free_text_answers_are_wrong_and_add_no_class(said):
    label = [f"c{row % 10}" for row in range(1000)]
    chatty = [f"I think {row}" if row < 30 else name for row, name in enumerate(label)]
    terse = ["c0" if row < 200 else name for row, name in enumerate(label)]
    evaluation = pe.evaluate({"y": label, "terse": terse, "chatty": chatty}, "y", prediction=["terse", "chatty"])
    expected = f1_score(label, chatty, labels=sorted(set(label)), average="macro")
    assert evaluation.rank().select("model", "value").row(0) == ("chatty", approx(expected))
    assert "in 3.0% of the rows" in said(evaluation)["invalid_answers"]["text"]


def test_where_pooling_contradicts_the_folds_they_decide(healthy):
    rows = with_rival(healthy()).with_columns(s=pl.col("s") + 2 * pl.col("fold"))
    evaluation = pe.evaluate(rows, "y", score=["rival", "s"], fold="fold")
    clustered = pe.evaluate(rows, "y", score=["rival", "s"], fold="fold", cluster="day")
    assert evaluation.value("roc_auc", "rival") > evaluation.value("roc_auc", "s")
    good, poor = (
        [roc_auc_score(fold["y"], fold[name]) for fold in rows.partition_by("fold")] for name in ("s", "rival")
    )
    assert evaluation.rank()["value"].to_list() == approx([np.mean(good), np.mean(poor)])
    each = [pe.evaluate(fold, "y", score=["rival", "s"]).compare("roc_auc") for fold in rows.partition_by("fold")]
    margin, half = np.mean(good) - np.mean(poor), np.hypot.reduce([(f["upper"] - f["difference"])[0] for f in each]) / 5
    assert f"{margin:.3f} ({margin - half:.3f} to {margin + half:.3f}" in evaluation.findings()["text"][0]
    # Where clusters span the folds, Nadeau and Bengio's correction widens the plain paired interval by sqrt(1 + 5 / 4).
    half = np.diff(ttest_rel(good, poor).confidence_interval())[0] / 2 * 1.5
    assert f"{margin:.3f} ({margin - half:.3f} to {margin + half:.3f}" in clustered.findings()["text"][0]


@pytest.mark.parametrize("role", ["sample", "segments"])
def test_training_rows_are_compared_but_never_judged(said, healthy, role):
    rows = with_rival(healthy()).with_columns(
        part=pl.when(pl.col("fold") > 0).then(pl.lit("Train")).otherwise(pl.lit("Test"))
    )
    rows = rows.with_columns(rival=pl.when(part="Train").then(pl.col("y") * 0.8 + 0.1).otherwise("rival"))
    evaluation, test = pe.evaluate(rows, "y", score=["rival", "s"], **{role: "part"}), rows.filter(part="Test")
    assert evaluation.rank().select("model", "value").row(0) == ("s", approx(roc_auc_score(test["y"], test["s"])))
    overfit = said(evaluation)["overfit"]
    assert f"1.000 on “Train”, {roc_auc_score(test['y'], test['rival']):.3f} on “Test”" in overfit["text"]


def test_of_two_models_that_rank_alike_the_calibrated_one_is_preferred_for_its_probabilities(healthy):
    rows = healthy().with_columns(inflated=pl.col("s").sqrt())
    assert "prefer “s”" in pe.evaluate(rows, "y", score=["inflated", "s"]).findings()["text"][0]
