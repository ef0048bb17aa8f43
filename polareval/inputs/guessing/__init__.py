"""Work out what each column is for, from its values and its name. In doubt, ask one question."""

import shlex
from collections.abc import Mapping
from typing import Any

from polareval.inputs.guessing import context, truth
from polareval.inputs.guessing.answers import find_answers
from polareval.inputs.guessing.profiles import Profile, profiles
from polareval.inputs.roles import as_list
from polareval.inputs.sources import FileOptions, open_source

ANSWERS = ("score", "prediction", "probabilities", "prediction_score")
_OTHER_COLUMNS = ("label", "model", "id", "cluster", "fold", "sample", "time", "weight", "count", "segments")
_OPTIONS = {"segments": "segment", "probabilities": "probability"}


def guess_roles(data: object, given: Mapping[str, Any], options: FileOptions) -> dict[str, Any]:
    """The arguments of `evaluate` that `given` lacks and that the rows leave in no doubt."""
    given = {role: value for role, value in given.items() if value not in (None, (), [], {})}
    source = open_source(data, columns_in(given), options)
    columns = profiles(source, columns_in(given))

    def named(*roles: str) -> list[Profile]:
        return [columns[name] for name in columns_in({role: given.get(role) for role in roles})]

    taken = named(*ANSWERS, *_OTHER_COLUMNS)
    free = [column for column in dict.fromkeys(columns.values()) if column not in taken]
    answers = named(*ANSWERS)
    label = named("label")[0] if "label" in given else truth.find_label(free, answers)
    free = [column for column in free if column is not label]
    found: dict[str, Any] = {"label": label.name}
    if not answers:
        chosen = find_answers(label, free, given.get("positive"))
        found |= chosen.roles
        answers = chosen.columns
    one_model = all(len(as_list((found | given).get(role))) < 2 for role in ("score", "prediction"))
    free = [column for column in free if column not in answers]
    found |= context.find_context(label, answers, free, one_model=one_model, given=given, options=source.options)
    return {role: value for role, value in found.items() if role not in given}


def columns_in(roles: Mapping[str, Any]) -> list[str]:
    """The columns that these arguments of `evaluate` name."""
    values = (roles.get(role) for role in (*_OTHER_COLUMNS, *ANSWERS))
    return [name for value in values for name in as_list(value.values() if isinstance(value, Mapping) else value)]


def as_options(roles: Mapping[str, Any]) -> str:
    """Arguments of `evaluate` as they are typed on the command line."""
    options = []
    for role, value in roles.items():
        texts = [f"{key}={column}" for key, column in value.items()] if isinstance(value, Mapping) else as_list(value)
        options += [f"--{_OPTIONS.get(role, role).replace('_', '-')} {shlex.quote(str(text))}" for text in texts]
    return " ".join(options)
