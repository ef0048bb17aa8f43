"""What a metric says of itself, whether it is built in or the user's own."""

import pytest

import polareval as pe
from polareval.engine.metrics.registry import REGISTRY, resolve
from tests.tables import from_counts

TRAITS = ["limits", "higher_is_better", "needs_threshold", "needs_labels", "extreme_wins", "moves_with_prevalence"]


@pytest.mark.parametrize("name", ["tp", "recall", "fpr", "precision", "f1", "youden", "lr_negative", "selection_rate"])
def test_a_formula_of_ones_own_has_the_traits_of_its_built_in_twin(name):
    built_in = REGISTRY[name]
    own = pe.Metric("own", built_in.formula)
    assert [getattr(own, trait) for trait in TRAITS] == [getattr(built_in, trait) for trait in TRAITS]


@pytest.mark.parametrize(
    ("trait", "have", "lack"),
    [
        ("extreme_wins", "recall precision specificity npv fp lr_positive", "f1 youden mcc accuracy roc_auc"),
        (
            "moves_with_prevalence",
            "precision f1 accuracy average_precision brier",
            "recall youden roc_auc ks recall@fpr=0.1",
        ),
        (
            "needs_threshold",
            "f1 kappa_linear selection_rate answer_rate f1_samples",
            "prevalence roc_auc f1@top=5 brier",
        ),
        ("needs_labels", "f1 prevalence roc_auc", "selection_rate answer_rate selection_rate@threshold=0.2"),
        ("is_total", "tp fn tp@top=5", "f1 brier net_benefit"),
    ],
)
def test_traits(trait, have, lack):
    assert [name for name in f"{have} {lack}".split() if getattr(resolve(name), trait)] == have.split()


def test_a_cost_is_minimised_and_a_mixed_formula_asks():
    frame = from_counts(8, 2, 2, 8)
    ev = pe.evaluate(frame, "y", prediction={"some": "p", "none": "y"})
    cost = pe.Metric("cost", lambda c: 10 * c.fn + c.fp)
    assert ev.rank(cost)["model"].to_list() == ["none", "some"]
    assert not cost.extreme_wins
    with pytest.raises(pe.PolarevalError, match="higher_is_better=True or False"):
        ev.rank(pe.Metric("volume", lambda c: c.tp + c.fp))


def test_a_metric_with_an_ideal_is_judged_by_its_distance():
    assert resolve("observed_expected").merit(0.5) == resolve("observed_expected").merit(2) < 0
    assert resolve("calibration_intercept").merit(-0.1) > resolve("calibration_intercept").merit(0.2)
