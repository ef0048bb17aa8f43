"""Synthetic tables, laid out as each tool writes them, give their roles or one question."""

import numpy as np
import polars as pl
import pytest

from polareval.errors import PolarevalError
from polareval.inputs.guessing import as_options, guess_roles
from polareval.inputs.sources import FileOptions

ROWS = 600
random = np.random.default_rng(0)


def risk(signal):
    return (1 / (1 + np.exp(-signal))).round(4)


def words(codes, *texts):
    return np.array(texts)[np.asarray(codes, int)]


SIGNAL = random.normal(0, 1.5, ROWS)
P, RIVAL = risk(SIGNAL), risk(SIGNAL + random.normal(0, 1, ROWS))
Y, CUT = (random.random(ROWS) < P).astype(int), (P >= 0.5).astype(int)
SURE, RIGHT = np.maximum(P, 1 - P), (Y == CUT).astype(int)
NOISE, COIN = random.random(ROWS), random.integers(0, 2, ROWS)
LEANED_ON = (SIGNAL + random.normal(0, 1, ROWS) > 0).astype(int)  # a feature that predicts the score well
FEATURES = {"age": random.normal(50, 9, ROWS), "smoker": LEANED_ON, "share": risk(SIGNAL / 3 + NOISE), "urban": COIN}
SHARES = random.dirichlet([0.6] * 3, ROWS)
KIND = np.array([random.choice(3, p=row) for row in SHARES])
PETS = ("cat", "dog", "guinea pig")
PET, TOP = words(KIND, *PETS), words(SHARES.argmax(axis=1), *PETS)

CHOSEN = {
    "scikit-learn": ({"y_true": Y, "y_pred": CUT, "y_prob": P}, "--label y_true --score y_prob --prediction y_pred"),
    "SAS": ({**FEATURES, "bad": Y, "P_bad0": 1 - P, "P_bad1": P}, "--label bad --score P_bad1"),
    "SAS Enterprise Miner": (
        {"BAD": Y, "I_BAD": CUT, "P_BAD1": P, "EM_PROBABILITY": SURE},
        "--label BAD --score P_BAD1 --prediction I_BAD",
    ),
    "a label that shows by coming true as often as it should": (
        {**FEATURES, "Exited": Y, "prediction_label": CUT, "prediction_score": SURE},
        "--label Exited --prediction prediction_label --prediction-score prediction_score",
    ),
    "an outcome in words of right and wrong": (
        {"label": Y, "prediction": CUT, "outcome": words(RIGHT, "wrong", "right")},
        "--label label --prediction prediction",
    ),
    "H2O": ({"predict": CUT, "p0": 1 - P, "p1": P, "churn": Y}, "--label churn --score p1 --prediction predict"),
    "tidymodels": (
        {
            ".pred_no": 1 - P,
            ".pred_yes": P,
            "id": words(np.arange(ROWS) % 2, "Fold1", "Fold2"),
            "sick": words(Y, "no", "yes"),
        },
        "--label sick --score .pred_yes --fold id",
    ),
    "KNIME": (
        {"Risk": words(Y, "good", "bad"), "P (Risk=bad)": P, "P (Risk=good)": 1 - P},
        "--label Risk --probability 'bad=P (Risk=bad)' --probability 'good=P (Risk=good)'",
    ),
    "RapidMiner": (
        {"Churn": Y == 1, "confidence(false)": 1 - P, "confidence(true)": P, "prediction(Churn)": CUT == 1},
        "--label Churn --score 'confidence(true)' --prediction 'prediction(Churn)'",
    ),
    "Azure ML": (
        {**FEATURES, "late": Y, "Scored Labels": CUT, "Scored Probabilities": P, "outcome": Y},
        "--label outcome --score 'Scored Probabilities' --prediction 'Scored Labels'",
    ),
    "mlr3": (
        {"truth": words(Y, "M", "R"), "response": words(CUT, "M", "R"), "prob.R": P},
        "--label truth --score prob.R --positive R --prediction response",
    ),
    "PyCaret 3": (
        {"gene": NOISE, "relapse": Y, "prediction_label": CUT, "prediction_score": SURE},
        "--label relapse --prediction prediction_label --prediction-score prediction_score",
    ),
    "PyCaret 2": (
        {**FEATURES, "target": Y, "Label": CUT, "Score": SURE},
        "--label target --prediction Label --prediction-score Score",
    ),
    "Weka": (
        {
            "actual": words(Y, "1:a", "2:b"),
            "predicted": words(CUT, "1:a", "2:b"),
            "error": words(RIGHT, "+", ""),
            "prediction": SURE,
        },
        "--label actual --prediction predicted --prediction-score prediction",
    ),
    "Spark ML": (
        {"label": Y, "rawPrediction": np.c_[-SIGNAL, SIGNAL], "probability": np.c_[1 - P, P], "prediction": CUT},
        "--label label --score 'probability[1]' --prediction prediction",
    ),
    "R's missing labels": (
        {"obs": np.where(NOISE < 0.1, "NA", words(Y, "no", "yes")), "p": P},
        "--label obs --score p",
    ),
    "nested JSON": ({"gold": Y, "scores": [{"support": p} for p in P]}, "--label gold --score scores.support"),
    "classes by name and by number": (
        {"label_id": KIND, "pet": PET, "pred": TOP, "confidence": SHARES.max(axis=1)},
        "--label pet --prediction pred --prediction-score confidence",
    ),
    "a column for each class": (
        {"pet": PET, **{f"p_{name.replace(' ', '_')}": SHARES[:, at] for at, name in enumerate(PETS)}},
        "--label pet --probability cat=p_cat --probability dog=p_dog --probability 'guinea pig=p_guinea_pig'",
    ),
    "two models beside features": (
        {**FEATURES, "label": Y, "xgb": P, "logistic": RIVAL, "share": NOISE},
        "--label label --score xgb --score logistic",
    ),
    "two models with their decisions": (
        {"actual": Y, "pred_b": (RIVAL > 0.3).astype(int), "prob_a": P, "pred_a": CUT, "prob_b": RIVAL},
        "--label actual --score prob_a --score prob_b --prediction pred_a --prediction pred_b",
    ),
    "a complement with a name of its own": (
        {"churned": Y, "prob_stay": 1 - P, "prob_churned": P},
        "--label churned --score prob_churned",
    ),
    "a model that never fires": ({"true": Y, "prob": 0.0 * P, "pred": 0 * Y}, "--label true --prediction pred"),
    "a feature that nearly gives the predictions": (
        {"exam_score": 50 + 10 * SIGNAL + 4 * NOISE, "Status": Y, "Predicted_Status": CUT},
        "--label Status --prediction Predicted_Status",
    ),
    "a flag for being right": (
        {"true_label": Y, "pred_label": CUT, "outcome": RIGHT},
        "--label true_label --prediction pred_label",
    ),
    "patients who come back": (
        {"PatientID": np.arange(ROWS) // 4, "y": Y, "p": P},
        "--label y --score p --cluster PatientID",
    ),
    "long data": (
        {
            "id": np.tile(np.arange(ROWS), 2),
            "model": np.repeat(["a", "b"], ROWS),
            "y": np.tile(Y, 2),
            "p": np.r_[P, RIVAL],
        },
        "--label y --score p --model model --id id",
    ),
    "context, but no body weight and no band of the score": (
        {
            "y": Y,
            "score": P,
            "weight": FEATURES["age"],
            "split": words(np.arange(ROWS) % 3 > 0, "test", "train"),
            "born": words(COIN, "1980-01-13", "1990-01-13"),
            "seen": words(COIN, "13/03/2026", "14/03/2026"),
            "level": words(CUT, "low", "high"),
            "region": words(NOISE * 3, "north", "south", "west"),
        },
        "--label y --score score --sample split --time seen --segment region",
    ),
}

ASKED = {
    "no label, but a feature that the model leans on": (
        {**FEATURES, "prediction": CUT, "probability": P},
        "true class",
    ),
    "no label, but the model's decision": ({"status": CUT, "probability": P}, "true class"),
    "a decision that is called label": ({"label": CUT, "score": P}, "true class"),
    "a text pipeline's own output": ({"label": words(CUT, "NEG", "POS"), "score": SURE}, "label"),
    "a flag that is named like a label": ({"churned": Y, "predicted": CUT, "outcome": RIGHT}, "true class"),
    "a flag that is called truth": ({"Class": Y, "Predicted": CUT, "Truth": RIGHT}, "true class"),
    "no label, and that feature beside the answers": (
        {"age": NOISE, "smoker": LEANED_ON, "probability": P},
        "true class",
    ),
    "such a flag beside a score": ({"churned": Y, "score": P, "label": RIGHT}, "label"),
    "such a flag with many classes": ({"pet": PET, "pred": TOP, "label": PET == TOP}, "label"),
    "two true classes": ({"true_a": Y, "true_b": LEANED_ON, "prob": P}, "true class"),
    "features alone": ({**FEATURES, "target": Y}, 'predicts "target"'),
    "scaled features alone": ({"x": (SIGNAL - SIGNAL.min()) / np.ptp(SIGNAL), "target": Y}, 'predicts "target"'),
    "a feature that is called a score": ({**FEATURES, "credit_score": SIGNAL * 50 + 600, "y": Y}, 'predicts "y"'),
    "a feature that is called a confidence": ({"conf_index": SIGNAL - 40, "y": Y}, 'predicts "y"'),
    "a feature that is called a probability": ({**FEATURES, "rain_prob": NOISE, "y": Y}, 'predicts "y"'),
    "a score for the other class": ({"y": Y, "prob": 1 - P}, "--positive"),
    "a probability of something else": ({"y": Y, "prob_churn": P, "prob_upsell": NOISE}, '"prob_upsell"'),
    "one score for many classes": ({"label": PET, "score": SHARES[:, 0]}, "--positive"),
    "a prediction in other classes": ({"label": Y, "predicted": TOP, "probability": P}, '"predicted"'),
    "a regression": ({"target": SIGNAL, "prediction": SIGNAL + NOISE}, "true class"),
    "a model of car": ({"y": Y, "p": P, "model": words(NOISE < 0.2, "Golf", "Polo")}, "--model"),
}


def guessed(data, **given):
    return as_options(guess_roles(data, given, FileOptions()))


@pytest.mark.parametrize(("columns", "options"), CHOSEN.values(), ids=CHOSEN)
def test_each_tools_layout_gives_its_roles(columns, options):
    assert guessed(pl.DataFrame(columns)) == options


@pytest.mark.parametrize(("columns", "question"), ASKED.values(), ids=ASKED)
def test_doubt_brings_one_question(columns, question):
    with pytest.raises(PolarevalError, match=question) as error:
        guessed(pl.DataFrame(columns))
    assert str(error.value).count("?") == 1


def test_a_bad_cell_does_not_hide_a_model():
    frame = pl.DataFrame({"y": Y, "xgb": P, "forest": ["#DIV/0!", *map(str, RIVAL[1:])]})
    assert guessed(frame) == "--label y --score xgb --score forest"


def test_what_is_given_settles_the_rest():
    frame = pl.DataFrame({"churned": Y, "predicted": CUT, "outcome": RIGHT})
    assert guessed(frame, label="Churned", segments=()) == "--prediction predicted"
    assert guessed(pl.DataFrame({"y": Y, "mine": P, "prob": RIVAL}), score=["mine"]) == "--label y"
    assert guessed(pl.DataFrame({"label": PET, "score": SHARES[:, 0]}), positive="cat") == "--label label --score score"


def test_a_file_is_guessed_as_it_was_saved_and_sampled_all_over(tmp_path):
    frame = pl.DataFrame({"note": "a", "Actual": Y, "Probability": P}).sample(150_000, with_replacement=True, seed=0)
    text = frame.sort("Actual").write_csv(separator=";", decimal_comma=True)
    (tmp_path / "p.csv").write_text("Scores for March\n\n" + text.replace("note", "x;x").replace("\na", "\na;b"))
    assert guessed(tmp_path / "p.csv") == "--label Actual --score Probability"
