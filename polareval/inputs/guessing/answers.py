"""Find the columns that hold a model's answers to a known label."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from polareval.errors import PolarevalError, listing
from polareval.inputs.guessing import names
from polareval.inputs.guessing.profiles import Profile, separation
from polareval.inputs.labels import fold, spelling

_NAME_THEM = "Give --score, --prediction or --probability."
_MOST_UNNAMED = 5
_NEARLY_ALL = 0.97  # the AUC of a score for the predictions that were cut from it
_ENOUGH_TO_TELL = 100  # rows
Family = dict[str, Profile]  # a column for each class


@dataclass(frozen=True)
class Answers:
    roles: dict[str, Any]
    columns: list[Profile]


def either(choices: list[str]) -> str:
    return re.sub(r' and (?="[^"]*"$|[\d,]+ more$)', " or ", listing(choices, 6))


def is_answer(column: Profile) -> bool:
    """Whether its name alone says that a model wrote it."""
    if column.says(names.PREDICTED, names.CONFIDENCE, names.PLAIN_SCORE):
        return True
    if column.says(names.PROBABILITY):
        return column.has_fractions or (set(column.classes) <= {"0", "1"} and not column.says(names.TARGET))
    return column.is_share and column.says(names.RUN_TOGETHER)


def find_answers(label: Profile, columns: list[Profile], positive: object = None) -> Answers:
    columns = [each for each in columns if not each.says(names.DERIVED, names.TRUTH) or _names_a_class(each, label)]
    answers = _likeliest(label, columns, positive)
    for other in columns:
        is_unused = other.says(names.PREDICTED) and other.classes[1:] and other not in answers.columns
        if is_unused and not any(_follows_from(other, each) for each in answers.columns):
            raise PolarevalError(
                f'Does "{other.name}" predict "{label.name}"? Its classes are not the same. {_NAME_THEM}'
            )
    return answers


def _follows_from(column: Profile, answer: Profile) -> bool:
    """Whether a column recodes a prediction, or cuts a score into bands."""
    if answer.numbers is None or not answer.has_fractions:
        return answer.settles(column)
    if len(column.classes) == 2:
        return _cut_from(column, answer)
    return len(column.keys.gather(np.argsort(answer.numbers)).drop_nulls().rle()) <= 2 * len(column.classes)


def _likeliest(label: Profile, columns: list[Profile], positive: object) -> Answers:
    families = _families(label, columns)
    predictions = _predictions(label, [each for each in columns if all(each not in f.values() for f in families)])
    pair = label.obvious_pair
    is_one_hot = len(families) == 1 and not any(each.has_fractions for each in families[0].values())
    if len(families) == 1 and (is_one_hot or len(label.classes) > 2 or (not pair and positive is None)):
        return _with_family(label, families[0], predictions)
    if len(label.classes) == 2 or (positive is not None and not predictions):
        wanted = (pair and pair[1]) if positive is None else fold(spelling(positive))
        if answers := _with_scores(label, columns, predictions, families, wanted):
            return answers
    if not predictions:
        measures = [each.name for each in columns if is_answer(each) or each.is_share]
        if len(measures) == 1 and len(label.classes) > 2:
            raise PolarevalError(
                f'Which class of "{label.name}" does a high "{measures[0]}" mean, if any? Give --score and --positive.'
            )
        if len(measures) == len(label.classes) > 2:
            raise PolarevalError(
                f"Which class is each of {listing(measures)} for? Give --probability CLASS=COL for each."
            )
        perhaps = f" It may be {either(measures)}." if measures else ""
        raise PolarevalError(f'Which column predicts "{label.name}"?{perhaps} {_NAME_THEM}')
    roles: dict[str, Any] = {"prediction": [each.name for each in predictions]}
    confidences = [each for each in columns if _is_confidence(each, predictions[0], len(label.classes))]
    if len(confidences) == len(predictions) == 1:
        return Answers(roles | {"prediction_score": confidences[0].name}, predictions + confidences)
    return Answers(roles, predictions)


def _names_a_class(column: Profile, label: Profile) -> bool:
    """A class may itself be called "true" or "error", as in "prob_true"."""
    texts = (names.words(text) for key in label.classes for text in (key, {"1": "true"}.get(key, key)))
    return column.is_share and any(column.words.endswith(f" {text}") for text in texts if not text.isdigit())


def _predictions(label: Profile, columns: list[Profile]) -> list[Profile]:
    alike = [each for each in columns if each.speaks_in(label)]
    if named := [each for each in alike if is_answer(each) or each.says(names.ESTIMATOR)]:
        # A score of only 0 and 1 is a prediction, unless the file has those as well.
        return [each for each in named if each.says(names.PREDICTED, names.ESTIMATOR)] or named
    # Without such a name, only the label's own words, or a name such as "label" beside "truth", give one away.
    own_words = label.numbers is None and not label.obvious_pair
    unnamed = [each for each in alike if own_words or each.says(names.PLAIN)]
    chance = sum((label.keys.drop_nulls().unique_counts() / label.keys.count()) ** 2)
    unnamed = [each for each in unnamed if chance < each.agreement(label) < 1]
    return unnamed if len(unnamed) == 1 or all(each.says(names.LABEL) for each in unnamed) else []


def _families(label: Profile, columns: list[Profile]) -> list[Family]:
    """Sets of columns whose names differ only in the class, such as P_churn0 and P_churn1."""
    numbers = [each for each in columns if each.numbers is not None and (each.has_fractions or is_answer(each))]
    by_pattern: dict[tuple[str, str], Family] = defaultdict(dict)
    for key in label.classes:
        for text in {names.words(key), names.words(label.spelt(key))} - {""}:
            for column in numbers:
                for found in re.finditer(rf"(?<!\d){text}(?!\d)", column.words) if text in column.words else ():
                    by_pattern[column.words[: found.start()], column.words[found.end() :]][key] = column
    families = []
    for (before, after), family in by_pattern.items():
        if len(set(family.values())) == len(label.classes) > 1:
            if not _add_up(family):  # some classes are too rare to be among the labels
                pattern = re.compile(f"{before}(.+){after}")
                rare = {named[1]: each for each in numbers if (named := pattern.fullmatch(each.words))}
                whole = {key: each for key, each in rare.items() if each not in family.values()} | family
                family = whole if _add_up(whole) else family
            families.append(family)
    shares = list(filter(_add_up, families))
    return shares or [family for family in families if all(each.says(names.PROBABILITY) for each in family.values())]


def _stacked(family: Family) -> Any:
    return np.column_stack([each.numbers for each in family.values() if each.numbers is not None])


def _add_up(family: Family) -> bool:
    sums = _stacked(family).sum(axis=1)
    return bool((np.abs(sums - 1) < 0.02).sum() > 0.99 * np.isfinite(sums).sum())


def _with_family(label: Profile, family: Family, predictions: list[Profile]) -> Answers:
    columns = {label.spelt(key) if key in label.classes else key: each.name for key, each in family.items()}
    if not predictions:
        return Answers({"probabilities": columns}, list(family.values()))
    roles: dict[str, Any] = {"prediction": [each.name for each in predictions]}
    likeliest = np.array(list(family))[_stacked(family).argmax(axis=1)]
    if len(predictions) == 1 and (likeliest == predictions[0].keys.to_numpy()).mean() > 0.5:
        return Answers(roles | {"probabilities": columns}, [*predictions, *family.values()])
    return Answers(roles, predictions)


def _is_confidence(column: Profile, prediction: Profile, classes: int) -> bool:
    """The probability of the predicted class is never under one in as many as there are classes."""
    if column.numbers is None or not column.is_share or not is_answer(column):
        return False
    if np.nanmin(column.numbers) < 1 / classes - 0.005:
        return False
    return classes > 2 or (len(prediction.classes) > 1 and not _cut_from(prediction, column))


def _cut_from(prediction: Profile, score: Profile) -> bool:
    """Whether the prediction is the score cut at a threshold, or at one for each fold or model."""
    if len(prediction.classes) < 2:
        return True
    return abs(separation(score.numbers, prediction, prediction.classes[-1]).auc - 0.5) > _NEARLY_ALL - 0.5


def _is_exactly_cut(prediction: Profile, score: Profile) -> bool:
    """A weaker name needs more: the feature that a model leans on most may nearly give its predictions."""
    found = separation(score.numbers, prediction, prediction.classes[-1]) if prediction.classes else None
    return found is not None and (found.rises or found.falls) and abs(found.auc - 0.5) > 0.499


def _with_scores(
    label: Profile, columns: list[Profile], predictions: list[Profile], families: list[Family], positive: str | None
) -> Answers | None:
    others = [each for each in columns if not any(_is_confidence(each, one, 2) for one in predictions)]
    scores = _scores(label, [each for each in others if each not in predictions], predictions, families, positive)
    if not scores:
        return None
    roles: dict[str, Any] = {}
    if positive is None:
        positive = _pointed_at(label, scores[0])
        roles["positive"] = label.spelt(positive)
    scores = [each for each in scores if not any(_is_confidence_of(each, other) for other in scores)]
    scores = _rising(label, scores, families, positive)
    if not predictions and _is_confidence(scores[0], label, 2):
        raise PolarevalError(
            f'Is "{label.name}" the true class? "{scores[0].name}" is never under 0.5, as if it were the '
            "confidence of a prediction. Give --label, with --score or with --prediction."
        )
    roles = {"score": [each.name for each in scores]} | roles
    sources = [_source_of(each, scores) for each in predictions]
    if None in sources:
        raise PolarevalError(
            f"Which is to be judged, {listing(each.name for each in scores)} or "
            f'"{predictions[sources.index(None)].name}"? They do not seem to be one model\'s. {_NAME_THEM}'
        )
    if len(sources) == len(set(sources)) == len(scores):
        roles["prediction"] = [predictions[sources.index(score)].name for score in scores]
    return Answers(roles, scores + predictions)


def _source_of(prediction: Profile, scores: list[Profile]) -> Profile | None:
    def closeness(score: Profile) -> tuple[float, int]:
        auc = separation(score.numbers, prediction, prediction.classes[-1]).auc
        return round(abs(auc - 0.5), 3), len(set(score.words.split()) & set(prediction.words.split()))

    best = max(scores, key=closeness)
    return best if _cut_from(prediction, best) else None


def _scores(
    label: Profile, columns: list[Profile], predictions: list[Profile], families: list[Family], positive: str | None
) -> list[Profile]:
    """The columns with the best claim to be scores. A feature, too, may lie within 0..1 or be called a score."""
    numbers = [
        each for each in columns if each.has_fractions or (each.numbers is not None and each.keys.n_unique() > 2)
    ]
    shares = [each for each in numbers if each.is_share]

    def tells(column: Profile) -> bool:
        found = separation(column.numbers, label, positive or label.classes[-1])
        return found.rises or (found.falls and (positive is None or is_answer(column)))

    in_family = [each for family in families for each in family.values()]
    if named := [each for each in shares if is_answer(each) or each in in_family]:
        alike = [each for each in shares if each.says(names.SCORE, names.ESTIMATOR) and each not in named]
        if predictions:  # another model's score shows by the prediction that was cut from it
            return named + [each for each in alike if each in [_source_of(one, named + alike) for one in predictions]]
        if not any(map(tells, named)) and any(each.has_fractions and not is_answer(each) for each in numbers):
            return []  # among features, a name alone does not make a score
        is_custom = all(each.says(names.PLAIN_SCORE) for each in named)
        return named + [each for each in alike if (is_custom or each.says(names.ESTIMATOR)) and tells(each)]
    if predictions:
        hinted = [each for each in numbers if is_answer(each) or each.says(names.SCORE, names.ESTIMATOR)]
        return [each for each in hinted if any(_is_exactly_cut(one, each) for one in predictions)]
    raw = [each for each in numbers if each.says(names.RAW_SCORE, names.PLAIN_SCORE)]
    if named := [each for each in raw if each in in_family or tells(each)]:
        return named
    models = [each for each in shares if each.says(names.ESTIMATOR)]
    hinted = models or [each for each in shares if each.says(names.SCORE)]
    telling = list(filter(tells, shares))
    if set(hinted) == set(shares) or (models and set(telling) <= set(models)):
        return hinted if any(map(tells, hinted)) and (models or hinted == telling) else []
    # Columns with no such name count only where the table holds no other measure.
    alone = telling == [each for each in numbers if each.has_fractions] and len(telling) <= _MOST_UNNAMED
    return telling if alone and not any(map(_is_rescaled, telling)) else []


def _is_rescaled(column: Profile) -> bool:
    """Min-max scaling leaves a feature at exactly 0 and 1, each in few rows."""
    return all(0 < (column.keys == end).sum() < 0.01 * len(column.cells) + 2 for end in ("0", "1"))


def _pointed_at(label: Profile, score: Profile) -> str:
    """The class that a high score means, by its values. Its name must not say otherwise."""
    named = [key for key in label.classes if score.words.endswith(f" {names.words(key)}")]
    for key in label.classes:
        found = separation(score.numbers, label, key)
        if (named == [key] and not found.falls) or (found.rises and len(named) != 1):
            return key
    classes = " or ".join(f'"{label.spelt(key)}"' for key in label.classes)
    raise PolarevalError(f'Which class of "{label.name}" does a high "{score.name}" mean, {classes}? Give --positive.')


def _rising(label: Profile, scores: list[Profile], families: list[Family], positive: str) -> list[Profile]:
    """The scores less those for the other class, and less copies."""
    against = [each for family in families for key, each in family.items() if key != positive]
    kept: list[Profile] = []
    for score in sorted(scores, key=lambda each: separation(each.numbers, label, positive).auc < 0.5):
        if score in against or any(_are_twins(score, other) for other in kept):
            continue
        found = separation(score.numbers, label, positive)
        has_twin = any(_are_twins(score, other) for other in scores if other not in (score, *against))
        if found.falls or (has_twin and not found.rises and score.words.split()[-1] != positive):
            raise PolarevalError(
                f'Which class of "{label.name}" does a high "{score.name}" mean? It does not go with '
                f'"{label.spelt(positive)}". Give --score and --positive.'
            )
        kept.append(score)
    idle = [each.name for each in kept if not separation(each.numbers, label, positive).rises]
    if 0 < len(idle) < len(kept) and len(label.cells) >= _ENOUGH_TO_TELL:
        raise PolarevalError(f'Does {either(idle)} predict "{label.name}"? It seems not to. Give each --score.')
    return sorted(kept, key=lambda each: each.place)


def _is_confidence_of(column: Profile, score: Profile) -> bool:
    own, other = _stacked({"own": column, "other": score}).T
    return bool((other < 0.49).any() and np.allclose(own, np.maximum(other, 1 - other), atol=0.011, equal_nan=True))


def _are_twins(first: Profile, second: Profile) -> bool:
    """Whether one is the other, or its complement, to within rounding."""
    both = _stacked({"first": first, "second": second})
    both = both[np.isfinite(both).all(axis=1)]
    return bool(np.allclose(both[:, 0], both[:, 1], atol=0.0051) or np.allclose(both.sum(axis=1), 1, atol=0.011))
