"""Rebuild visits.csv and party.csv: out-of-fold predictions on two studies that ship in statsmodels."""

from pathlib import Path

import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.datasets import anes96, randhie

HERE = Path(__file__).parent
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
LOGISTIC = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))


def fold_numbers(label):
    numbers = pl.zeros(len(label), pl.Int64, eager=True)
    for number, (_, rows) in enumerate(FOLDS.split(label, label), start=1):
        numbers[rows] = number
    return numbers


def probabilities(model, features, label):
    return cross_val_predict(model, features.to_numpy(), label, cv=FOLDS, method="predict_proba").round(5)


def named(column, *names):
    """Spell out a survey answer that is coded 1, 2, 3 and so on."""
    return pl.col(column).cast(pl.Int64).replace_strict(dict(enumerate(names, start=1)))


def visits():
    years = pl.from_pandas(randhie.load_pandas().data)
    # People recur, a row a year, with no id. One row per set of features keeps repeats out of other folds.
    first_year = pl.struct(pl.exclude("mdvis")).is_first_distinct()
    survey = years.filter(first_year).sample(fraction=1, shuffle=True, seed=0)
    label = (survey["mdvis"] >= 4).cast(pl.Int64).to_numpy()
    models = {
        "logistic": LOGISTIC,
        "boosting": HistGradientBoostingClassifier(max_depth=3, learning_rate=0.04, random_state=0),
        "naive_bayes": GaussianNB(),
    }
    return survey.select(
        pl.row_index("id") + 1,
        fold=fold_numbers(label),
        health=pl.when(hlthg=1)
        .then(pl.lit("good"))
        .when(pl.col("hlthf") + pl.col("hlthp") > 0)
        .then(pl.lit("fair or poor"))
        .otherwise(pl.lit("excellent")),
        plan=pl.when(idp=1)
        .then(pl.lit("deductible"))
        .when(lncoins=0)
        .then(pl.lit("free care"))
        .otherwise(pl.lit("cost sharing")),
        frequent=label,
        **{name: probabilities(model, survey.drop("mdvis"), label)[:, 1] for name, model in models.items()},
    )


def party():
    survey = pl.from_pandas(anes96.load_pandas().data)
    sides = ["democrat"] * 2 + ["independent"] * 3 + ["republican"] * 2
    label = survey.select(pl.col("PID") + 1).select(named("PID", *sides)).to_series().to_numpy()
    features = survey.select("selfLR", "ClinLR", "DoleLR", "age", "educ", "income", "TVnews", "logpopul")
    models = {"logistic": LOGISTIC, "forest": RandomForestClassifier(300, min_samples_leaf=3, random_state=0)}
    return pl.concat(
        survey.select(
            pl.row_index("id") + 1,
            model=pl.lit(name),
            fold=fold_numbers(label),
            age=pl.col("age").cast(pl.Int64),
            education=named("educ", *["school"] * 3, *["some college"] * 2, *["degree"] * 2),
            party=pl.Series(label, dtype=pl.String),
            **dict(zip(sorted(set(sides)), probabilities(model, features, label).T, strict=True)),
        )
        for name, model in models.items()
    )


if __name__ == "__main__":
    visits().write_csv(HERE / "visits.csv")
    party().write_csv(HERE / "party.csv")
