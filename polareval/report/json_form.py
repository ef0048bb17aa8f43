"""A report as JSON, for a program. Numbers are unrounded, and charts are Vega-Lite specifications."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING

from polareval.report.blocks import Block, Cell, Explorer
from polareval.report.figures import Figure

if TYPE_CHECKING:
    from polareval.report.document import Report

FORMAT = 1


def as_json(title: str, report: "Report") -> str:
    verdict, *findings = (
        {"code": f.code, "severity": f.severity, "model": f.model, "text": f.text, "section": f.section}
        for f in report.findings
    )
    facts = ("source", "label", "classes", "positive", "rows", "confidence", "models", "leader", "ranking")
    whole = {
        "format": FORMAT,
        "title": title,
        **{name: getattr(report, name) for name in facts},
        "metric": report.metric.name,
        "verdict": verdict,
        "findings": findings,
        "estimates": [row for rows in report.estimates.values() for row in rows.values()],
        "sections": [
            {"id": anchor, "title": part.title, "blocks": [b for b in part.blocks if not isinstance(b, Explorer)]}
            for anchor, part in report.sections.items()
        ],
    }
    return json.dumps(_plain(whole), allow_nan=False) + "\n"


def _plain(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):  # JSON has no such numbers
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, Figure):
        return {"title": value.title, "description": value.alt, "caption": value.caption, "chart": value.spec}
    if isinstance(value, Cell):
        return _plain({"value": value.value, "lower": value.lower, "upper": value.upper, "remark": value.remark})
    if is_dataclass(value):
        kind = {"kind": value.kind} if isinstance(value, Block) else {}
        return kind | {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
