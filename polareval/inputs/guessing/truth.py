"""Find the column of true classes."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from polareval.errors import PolarevalError
from polareval.inputs.guessing import names
from polareval.inputs.guessing.answers import either, find_answers, is_answer
from polareval.inputs.guessing.profiles import Profile, separation

_ENOUGH_ROWS = 50  # on fewer, a good model may well make no mistake


def find_label(columns: list[Profile], given: list[Profile]) -> Profile:
    """The column that the `given` answers predict, or else that answers among the columns do."""
    candidates = [each for each in columns if len(each.classes) > 1 and _may_be_truth(each)]
    for by_name, rivals in _tiers(candidates, given or list(filter(is_answer, columns))):
        if by_name:  # the answers may speak in another coding of the same classes, such as names for ids
            rivals += [each for each in candidates if each not in rivals and _recodes(each, rivals[0])]
        answered = {each: found for each in rivals if (found := _answers(each, columns, given))}
        if not by_name:
            answered = {each: found for each, found in answered.items() if _stands_out(each, found, columns)}
        elif not answered and all(_recodes(each, rivals[0]) for each in rivals):
            return rivals[0]  # the question is then about its answers
        else:  # a rival is ruled out by its coding, and not by a doubt about its answers
            alike = [each for each in rivals if any(each.classes == other.classes for other in answered)]
            answered |= {each: [] for each in alike if each not in answered}
        if by_name or answered:
            label = _best(answered)
            if label and not _is_made_from(label, answered[label], columns):
                return label
            raise _question(list(answered) or rivals)
    raise _question([each for each in candidates if len(each.classes) == 2] or candidates)


def _may_be_truth(column: Profile) -> bool:
    if column.says(names.TRUTH):
        return not column.says(names.PREDICTED)
    return not (is_answer(column) or _is_verdict(column) or column.says(names.FOLD, names.MODEL, names.ESTIMATOR))


def _is_verdict(column: Profile) -> bool:
    """Whether its name or its values say that it tells how the model did."""
    return column.says(names.DERIVED) or set(column.classes) <= names.VERDICTS


def _tiers(candidates: list[Profile], answers: list[Profile]) -> Iterator[tuple[bool, list[Profile]]]:
    """Groups of rivals, the strongest claim first, each with whether that claim is its name."""

    def is_mentioned(column: Profile) -> bool:
        """As "churn" is in "P_churn1", and "is_fraud" in "fraud_probability"."""
        own = set(column.words.split())
        own = own - {"is", "has", "flag", "label", "value", "status"} or own
        glued = len(column.words) > 3 and any(each.words.startswith(f"{column.words}p") for each in answers)
        return glued or (bool(own) and any(own <= set(answer.words.split()) for answer in answers))

    plain = [each for each in candidates if each.says(names.PLAIN)]
    tiers = [
        [each for each in candidates if each.says(names.TRUTH)],
        [each for each in plain if each.says(names.TARGET)],
        [each for each in candidates if each in plain or is_mentioned(each)],
        [each for each in candidates if each.says(names.TARGET) or each.words.endswith(" label")],
    ]
    yield from ((True, tier) for tier in tiers if tier)
    yield False, candidates


def _answers(label: Profile, columns: list[Profile], given: list[Profile]) -> list[Profile]:
    if given:
        scored = all(each.numbers is not None and not each.speaks_in(label) for each in given)
        fits = len(label.classes) in (2, len(given)) if scored else any(each.speaks_in(label) for each in given)
        return given if fits else []
    with suppress(PolarevalError):
        return find_answers(label, [each for each in columns if each is not label]).columns
    return []


def _best(answered: dict[Profile, list[Profile]]) -> Profile | None:
    """Of rivals that are one column in several codings, such as ids and names, the one with the most answers."""
    labels = list(answered)
    for label in labels:  # beside "actual", a column "label" is its prediction
        labels = [each for each in labels if each is label or each not in answered[label] or label in answered[each]]
    if not labels or not all(_recodes(each, labels[0]) for each in labels):
        return None
    in_words = [each for each in labels if each.numbers is None and len(each.classes) > 2]
    return max(labels, key=lambda each: (len(answered[each]), each in in_words))


def _recodes(first: Profile, second: Profile) -> bool:
    return len(first.classes) == len(second.classes) and first.settles(second) and second.settles(first)


def _stands_out(label: Profile, answers: list[Profile], columns: list[Profile]) -> bool:
    """Whether values and layout alone show a column to be the label, and not a feature that the model leans on."""
    is_named = any(is_answer(each) or each.says(names.ESTIMATOR, names.SCORE) for each in answers)
    if label.numbers is None and not label.obvious_pair:  # then the answers must use its own words
        written = " ".join(each.words for each in answers)
        in_names = all(f" {names.words(key)} " in f" {written} " for key in label.classes)
        if in_names or (is_named and any(each.speaks_in(label) for each in answers)):
            return True
    rivals = [each for each in columns if each not in answers and len(each.classes) == len(label.classes)]
    rivals = [each for each in rivals if _may_be_truth(each) and (each.obvious_pair or not label.obvious_pair)]
    strength = {each: _strength(each, answers[0]) for each in rivals}
    is_best = all(strength[label] > strength[each] + 0.1 for each in rivals if each is not label)
    written_by_model = [each for each in columns if each in answers or is_answer(each)] or answers
    places = [each.place for each in written_by_model]
    is_beside = label.place in (min(places) - 1, max(places) + 1)
    is_alone = len(rivals) == 1 and not any(each.has_fractions for each in columns if each not in written_by_model)
    if strength[label] < 0.05:
        return False
    comes_true = _comes_true(label, answers)
    if comes_true and (is_beside or is_alone or not label.place):
        return True
    return is_named and is_best and (is_alone or (is_beside and comes_true is None))


def _comes_true(label: Profile, answers: list[Profile]) -> bool | None:
    """Whether it holds about as often as the probability says, at low and high ones alike, as a feature hardly would.

    None if there is no probability, or too few rows to tell.
    """
    shares = [each.numbers for each in answers if each.is_share and each.numbers is not None]
    if len(label.classes) != 2 or not shares or len(label.cells) < 4 * _ENOUGH_ROWS:
        return None
    risk = shares[0]
    if answers[0].classes and np.nanmin(risk) >= 0.5:  # the confidence of that prediction
        risk = np.where(_is_last(answers[0]), risk, 1 - risk)
    known = np.isfinite(risk) & label.keys.is_not_null().to_numpy()
    risk, held = risk[known], _is_last(label)[known]
    contrasts = np.array([np.ones_like(risk), risk - risk.mean()])  # for the level, and for the slope
    noise = 3 * np.sqrt(contrasts**2 @ (risk * (1 - risk)))
    return bool((np.abs(contrasts @ (held - risk)) < np.maximum(noise, 0.15 * contrasts @ risk)).all())


def _strength(label: Profile, answer: Profile) -> float:
    """How far above chance the answer is for this label, where 1 is perfect."""
    if answer.speaks_in(label):
        hits = [separation((answer.keys == key).cast(float).to_numpy(), label, key).auc for key in label.classes]
        return 2 * float(np.mean(hits)) - 1
    found = separation(answer.numbers, label, label.classes[-1])
    return abs(2 * found.auc - 1) if found.rises or found.falls else 0.0


def _is_made_from(label: Profile, answers: list[Profile], columns: list[Profile]) -> bool:
    """Whether the column may be the model's own decision, or a flag for whether that was right."""
    if len(label.classes) != 2 or (label.says(names.TRUTH) and " " in label.words.removeprefix("is ")):
        return False
    is_undecided = not any(each.speaks_in(label) for each in answers)
    if label.says(names.TRUTH):  # only a column that is named as a label too can cast doubt on it
        columns = [each for each in columns if each.says(names.PLAIN) or is_answer(each)]
    elif is_undecided and len(label.cells) >= _ENOUGH_ROWS and _strength(label, answers[0]) == 1:
        return True
    flag = _is_last(label)
    decisions = [each for each in columns if each.classes and (is_answer(each) or each in answers)]
    cuts = [each.numbers >= 0.5 for each in answers if each.numbers is not None and each.is_share]
    for other in columns:
        if other is not label and other.classes and other not in decisions and not _is_verdict(other):
            rights = [(other.keys == each.keys).to_numpy() for each in decisions if each.speaks_in(other)]
            rights += [_is_last(other) == cut for cut in cuts if len(other.classes) == 2]
            if any(len(set(right == flag)) == 1 for right in rights):
                return True
    return False


def _is_last(column: Profile) -> NDArray[np.bool_]:
    return (column.keys == column.classes[-1]).fill_null(False).to_numpy()


def _question(candidates: list[Profile]) -> PolarevalError:
    perhaps = f" It may be {either([each.name for each in candidates])}." if candidates else ""
    return PolarevalError(f"Which column holds the true class?{perhaps} Give --label.")
