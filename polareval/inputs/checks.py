"""Check a table against its roles, and give the table that the engine can trust."""

import logging
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs import coding, packed
from polareval.inputs.fields import Field, Survey, field_of, refuse_gaps, surveyed, values_of
from polareval.inputs.labels import Classes
from polareval.inputs.roles import Column, Output, Roles, as_list, columns_of, name_of
from polareval.inputs.rows import EVERYTHING, Origin, Rows
from polareval.inputs.sources import FileOptions, Kind, Source
from polareval.inputs.survey import distinct, totals
from polareval.inputs.table import Model, Table

log = logging.getLogger(__name__)

# Exports round their probabilities, so a row's sum may miss 1 by this much.
_SUM_TOLERANCE = 0.06
_ROWS = pl.len().cast(pl.Int64)


def check(data: object, roles: Roles, options: FileOptions) -> Table:
    log.info("Reading and checking the rows")
    if type(data).__module__.startswith("pyspark."):
        from polareval.inputs.frames.spark import SparkOrigin, SparkRows

        origin = SparkOrigin(data, list(roles.kinds()), options)
        return _checked(partial(SparkRows, origin), origin.source, replace(roles, approximate=True))
    local = Origin(data, list(roles.kinds()), options)
    return _checked(partial(_local_rows, local), local.source, roles)


def _local_rows(origin: Origin, kinds: dict[str, Kind]) -> Rows:
    return Rows(origin, kinds) if origin.source.large else Rows(origin, kinds).holding()


def _checked(rows_of: Callable[[dict[str, Kind]], Rows], source: Source, roles: Roles) -> Table:
    """Cells that pack several values show by failing as plain ones, so that plain ones need no look ahead."""
    try:
        return _Check(rows_of(roles.kinds()), roles).table(source.name)
    except packed.HoldsLists:
        return _checked(rows_of, source, replace(roles, tag_separator=packed.LISTS))
    except PolarevalError:
        if (by_part := packed.unpacked(source, roles)) is None:
            raise
    return _checked(rows_of, source, by_part)


def without_labels(roles: Roles) -> Roles:
    """Roles under which rows can be checked, counted and sorted before their labels have come."""
    outputs = roles.outputs.values()
    if isinstance(roles.label, Mapping):
        return replace(roles, label=dict.fromkeys(roles.label, pl.lit(False)))
    if roles.classes is not None:
        return replace(roles, label=pl.lit(roles.classes[0]))
    if predictions := [output.prediction for output in outputs if output.prediction is not None]:
        return replace(roles, label=predictions[0])
    if classes := [name for output in outputs for name in output.probabilities]:
        return replace(roles, label=pl.lit(classes[0]))
    return replace(roles, label=pl.lit(True), positive=None)


class _Check:
    """The steps from rows and roles to a table. `rows` gains the columns that they derive."""

    def __init__(self, rows: Rows, roles: Roles) -> None:
        self.rows, self.roles = rows, roles
        self.labels = self._fields(roles.label, "label")
        self.listed = isinstance(self.labels[0].dtype, pl.List)
        self.multilabel = self.listed or isinstance(roles.label, Mapping)
        self.weight, self.count, self.cluster, self.naming = (
            None if column is None else self._field(column, role)
            for role, column in {
                "weight": roles.weight,
                "count": roles.count,
                "cluster": roles.cluster,
                "model name": roles.model,
            }.items()
        )
        self.shared = [field for field in (*self.labels, self.weight, self.count, self.cluster) if field]
        outputs = roles.outputs.items()
        self.numbers = {name: [self._field(column, "score") for column in out.numbers] for name, out in outputs}
        self.guesses = {name: self._fields(out.prediction, "prediction") for name, out in outputs}
        self.present, self.size = EVERYTHING, _ROWS
        if self.count:
            self.present = self.count.values.ne_missing(0)
            self.size = self.count.values.fill_nan(None).cast(pl.Float64).sum()

    def table(self, source_name: str | None) -> Table:
        roles, weight, count, naming = self.roles, self.weight, self.count, self.naming
        _check_time(self.rows, roles)
        fields = [*self.shared, *(f for group in (*self.numbers.values(), *self.guesses.values()) for f in group)]
        distributions = [] if self.multilabel else list(self.numbers.values())
        survey = surveyed(self.rows, fields, distributions, naming, self.present, self.size)
        coded = self._coding(survey)
        if roles.missing == "raise":
            refuse_gaps([*fields, *as_list(naming)])

        sides = [coded.actual, *coded.predicted.values()]
        derived = iter(self._derive([column for side in sides for column in side]))
        actual, *predictions = (tuple(next(derived) for _ in side) for side in sides)
        predicted = dict(zip(coded.predicted, predictions, strict=True))
        models: list[Model] = []
        for place, (name, output) in enumerate(roles.outputs.items()):
            template = self._template(name, output, predicted.get(name, ()), coded.classes)
            foreign = (coded.foreign_tags or {}).get(name, 0)
            template = replace(template, unanswered=name in coded.unanswered, foreign_tags=foreign)
            models += self._models(template, place, survey)
            if template.prediction is not None and coded.classes.binary and not output.probabilities:
                self._refuse_contradiction(template, output)
        if not models:
            raise PolarevalError(f'No rows are left: "{roles.model}" names no model in any of them.')

        classes, cluster = coded.classes, roles.cluster
        notes = list(classes.notes)
        if naming and naming.gaps:
            notes.append(f"{naming.gaps:,} rows name no model and were left out.")
        if cluster is None and roles.id is not None and self.rows.repeats([roles.id, *as_list(roles.model)]):
            cluster = roles.id
        if cluster is not None:
            notes.append(f'Intervals and tests allow for rows with the same "{cluster}" being alike.')
        table = Table(
            rows=self.rows,
            roles=roles,
            models=tuple(models),
            classes=classes.names,
            positive=None if classes.positive is None else classes.names[classes.positive],
            ranks=classes.ranks,
            actual=actual[0],
            tags=actual if self.multilabel else (),
            row_weight=weight.values.cast(pl.Float64) if weight else None,
            row_count=count.values.cast(pl.Int64, strict=False) if count else None,
            label="tags" if isinstance(roles.label, Mapping) else self.labels[0].name,
            model=roles.model,
            fold=roles.fold,
            segments=tuple(dict.fromkeys(as_list(roles.segments))),
            time=roles.time,
            every=roles.every,
            weight=weight.name if weight else None,
            count=count.name if count else None,
            id=roles.id,
            cluster=cluster,
            confidence=roles.confidence,
            approximate=roles.approximate,
            source_name=source_name,
            notes=tuple(notes),
        )
        if roles.sample is not None:
            table = table.with_sample(roles.sample, as_list(roles.training))
        return table if roles.threshold is None else table.with_threshold(roles.threshold)

    def _derive(self, columns: Sequence[pl.Expr]) -> list[pl.Expr]:
        self.rows, derived = self.rows.derive(columns)
        return derived

    def _fields(self, columns: Column | Mapping[Any, Column] | None, role: str) -> list[Field]:
        return [self._field(column, role) for column in columns_of(columns)]

    def _field(self, column: Column, role: str) -> Field:
        values = self.rows.column(column)
        if isinstance(column, pl.Expr):
            (values,) = self._derive([values])  # so that it sees all rows, whichever are later left out
        dtype = self.rows.dtype(values)
        if role in ("label", "prediction") and self.roles.tag_separator and not dtype.is_nested():
            (values,), dtype = self._derive([packed.split_tags(values, self.roles.tag_separator)]), pl.List(pl.String)
        if role in ("label", "prediction") and isinstance(dtype, pl.List | pl.Array):
            inner = dtype.inner
            if not (inner.is_nested() or inner.is_float()):
                tags = pl.List(inner if inner.is_integer() else pl.String)
                return Field(name_of(column), role, values.cast(tags), tags)
        return field_of(name_of(column), role, values, dtype)

    def _coding(self, survey: Survey) -> coding.Coding:
        def found(field: Field) -> dict[Any, int]:
            if self.listed:
                return distinct(self.rows, field.values, self.present, field.name, field.role, lists=True)
            return values_of(self.rows, field, survey, self.present)

        label, guesses = self.labels[0], {name: fields for name, fields in self.guesses.items() if fields}
        for field in (field for fields in guesses.values() for field in fields):
            if isinstance(field.dtype, pl.List) != self.listed:
                lists, plain = (label, field) if self.listed else (field, label)
                raise PolarevalError(
                    f'"{lists.name}" holds lists of tags, but "{plain.name}" does not. Give both in the same form.'
                )
        if isinstance(self.roles.label, Mapping):
            return coding.tags_in_columns(self.roles, self.labels, guesses, found)
        if self.listed and self.roles.score is not None:
            raise PolarevalError(f'"{label.name}" holds lists of tags. Give a score for each as probabilities=.')
        code = coding.tags_in_lists if self.listed else coding.one_class_a_row
        coded = code(self.roles, label, {name: fields[0] for name, fields in guesses.items()}, found)
        if self.listed and {"0", "1"} <= set(coded.classes.names):
            self._refuse_indicators(label)
        return coded

    def _refuse_indicators(self, label: Field) -> None:
        is_vector = (label.values.list.len() > 1) & label.values.list.eval(
            pl.element().cast(pl.String).is_in(["0", "1"])
        ).list.all()
        if not totals(self.rows, self.present, {}, {"others": (~is_vector).sum()}).item():
            raise PolarevalError(
                f'"{label.name}" holds vectors of 0 and 1, not lists of tags. Name a part for each tag, and in the '
                f'answers likewise: label={{"a": "{label.name}[0]", ...}} (--label "a={label.name}[0]" ...).'
            )

    def _template(self, name: str, output: Output, predicted: tuple[pl.Expr, ...], classes: Classes) -> Model:
        """What a set of columns says, before it is known which rows and thresholds apply."""
        numbers = [field.values for field in self.numbers[name]]
        given = {classes.code(key): column for key, column in zip(output.probabilities, numbers, strict=False)}
        by_class = tuple(given.get(code, numbers[0].clip(0, 0)) for code in range(len(classes.names)) if given)
        model = Model(name=name, chosen=bool(predicted), probabilities=by_class)
        if self.multilabel:
            return replace(model, tags=predicted, multilabel=True)
        if output.prediction_score is not None:
            return self._with_confidence(replace(model, prediction=predicted[0]), numbers[0], classes)
        if not given:
            return replace(model, score=next(iter(numbers), None), prediction=next(iter(predicted), None))
        if not predicted:  # a tie goes to the first class, or in a binary problem to the positive
            largest = pl.concat_arr(by_class).arr.arg_max().cast(pl.UInt16)
            predicted = tuple(self._derive([by_class[1] >= by_class[0] if classes.binary else largest]))
        if classes.binary:
            return replace(model, score=by_class[1], probabilities=(), prediction=predicted[0])
        return replace(model, prediction=predicted[0])

    def _with_confidence(self, model: Model, confidence: pl.Expr, classes: Classes) -> Model:
        """With two classes, the probability of the predicted one gives that of the other."""
        if len(classes.names) != 2 or model.prediction is None:
            return replace(model, top=confidence)
        by_answer = {0: 1 - confidence, 1: confidence}
        answer = model.prediction.cast(pl.Int64)
        (second,) = self._derive([pl.coalesce(*(pl.when(answer == at).then(p) for at, p in by_answer.items()), 0.5)])
        return replace(model, score=second) if classes.binary else replace(model, probabilities=(1 - second, second))

    def _refuse_contradiction(self, model: Model, output: Output) -> None:
        """The confidence of a prediction is high for a sure no, where a score is low. Either passes for the other."""
        if not self.numbers[model.name] or model.prediction is None:
            return
        (field,), answer = self.numbers[model.name], model.prediction.cast(pl.Int64)
        sums = {"min_": field.values.min(), "max_": field.values.max(), "sum": field.values.sum(), "n": pl.len()}
        complete = ~field.missing & ~self.guesses[model.name][0].missing
        found = totals(self.rows, complete & (answer < 2), {"answer": answer}, sums).sort("answer")
        if found.height < 2:
            return
        no, yes = found.iter_rows(named=True)
        if output.prediction_score is None:
            if 0.5 <= no["min_"] < yes["max_"] <= 1 and yes["sum"] / yes["n"] < no["max_"] <= 1:
                raise PolarevalError(
                    f'"{field.name}" is at least 0.5 wherever the prediction is negative, so it seems to be the '
                    "probability of the predicted class. Pass it as prediction_score= (--prediction-score)."
                )
        elif no["max_"] <= min(0.5, yes["min_"]) and no["min_"] < 0.5:
            raise PolarevalError(
                f'"{field.name}" is at most 0.5 wherever the prediction is negative, so it seems to be the '
                "probability of the positive class. Pass it as score= (--score)."
            )

    def _models(self, template: Model, place: int, survey: Survey) -> Iterator[Model]:
        """The template's one model in wide data, or each that its column names in long data."""
        weight, naming, numbers = self.weight, self.naming, self.numbers[template.name]
        holed = [field for field in (*self.shared, *numbers, *self.guesses[template.name]) if field.gaps]
        complete = reduce(operator.and_, [~field.missing for field in holed], self.present)
        kept = survey
        if holed:
            sums = {"n": self.size} | ({f"max_{weight.place}": weight.values.max()} if weight else {})
            kept = totals(self.rows, complete, {"model": naming.values} if naming else {}, sums).to_dicts()
        remaining = {row.get("model"): row for row in kept}
        for found in survey:
            key = found.get("model")
            if naming and key is None:
                continue
            name, why = str(key) if naming else template.name, _not_probabilities(found, numbers, place)
            if why and self.roles.outputs[template.name].prediction_score is not None:
                raise PolarevalError(f'The prediction score "{numbers[0].name}" must be a probability, within 0..1.')
            if template.top is not None:
                why = "the model gives only the probability of its predicted class"
            left = int(remaining[key]["n"]) if key in remaining else 0
            if not left or (weight and not remaining[key][f"max_{weight.place}"]):
                cause = "every weight is 0" if left else "every row has a missing value"
                raise PolarevalError(f'No rows are left to judge "{name}" on: {cause}.')
            yield replace(
                template,
                name=name,
                threshold=None if template.decides or why else 0.5,
                not_probabilities=why,
                keep=complete & naming.values.eq_missing(key) if naming else complete,
                rows=left,
                dropped=int(found["n"]) - left,
            )


def _check_time(rows: Rows, roles: Roles) -> None:
    if roles.time is None or roles.every is None:
        return
    if not re.fullmatch(r"[1-9]\d*(m|h|d|w|mo|q|y)", str(roles.every)):
        raise PolarevalError(f'every must be a period such as "1d", "1w" or "1mo", not "{roles.every}".')
    dtype = rows.dtype(rows.column(roles.time))
    if dtype == pl.Date and roles.every.endswith(("h", "m")):
        raise PolarevalError(f'"{roles.time}" holds whole days, so it cannot be cut into periods of {roles.every}.')
    if dtype not in (pl.Date, pl.Datetime):
        raise PolarevalError(
            f'"{roles.time}" holds no dates, so it cannot be cut into periods of {roles.every}. '
            'If these are dates, give their form, such as date_format="%Y%m" (--date-format).'
        )


def _not_probabilities(found: dict[str, Any], numbers: Sequence[Field], output: int) -> str | None:
    if not numbers:
        return "the model gives no scores"
    if any((found[f"min_{f.place}"] or 0) < 0 or (found[f"max_{f.place}"] or 0) > 1 for f in numbers):
        return "scores lie outside 0..1, so they are not probabilities"
    if (found.get(f"max_miss_{output}") or 0) > _SUM_TOLERANCE + 0.005 * min(len(numbers), 40):
        return "the probabilities of a row do not add up to 1"
    return None
