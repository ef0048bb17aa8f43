"""Each check as a sentence, which the terminal, the report and the alert all show."""

from polareval.audit.config import PSI, Rule
from polareval.audit.result import Check
from polareval.engine.metrics import registry
from polareval.report.style import count, number, printable

NOISE = ", but noise could explain that"


def title(metric: str) -> str:
    return {PSI: "Score PSI", "rows": "Rows"}.get(metric) or registry.resolve(metric).title


def subject(check: Check) -> str:
    """Such as `Recall of champion in region = west`."""
    parts = {" of ": check.model, " for class ": check.class_, " in ": check.where}
    return title(check.metric) + "".join(link + printable(part) for link, part in parts.items() if part)


def skip(check: Check, why: str) -> None:
    check.status, check.reason = "skipped", f"{subject(check)} cannot be judged: {why}."


def too_few(check: Check, rule: Rule, rows: int, whose: str = "it") -> None:
    kind = "rows" if rule.kind == "drift" else "labelled rows"
    skip(check, f"{whose} has {rows:,} {kind}, and min_rows is {rule.min_rows:,}")


def limit(check: Check, rule: Rule) -> str:
    if check.status == "fail":
        side = "over the maximum" if (check.value or 0) > (check.limit or 0) else "under the minimum"
        return f"{_beside_limit(check)}, {side} of {check.limit:g}."
    bounds = [
        f"{word} {bound:g}" for word, bound in (("at least", rule.min), ("at most", rule.max)) if bound is not None
    ]
    return f"{_beside_limit(check)}, and must be {' and '.join(bounds)}."


def change(check: Check, drop: float, allowed: float) -> str:
    against = f"for {printable(check.baseline)}" if check.baseline else f"on {check.reference_days}"
    opening = f"{subject(check)} is {number(check.value)}, against {number(check.reference)} {against}"
    if allowed < 0:  # a challenger that has to win by a margin
        return f"{opening}: it {'is clearly not' if check.status == 'fail' else 'may be'} {-allowed:g} better."
    if drop <= allowed:
        return f"{opening}: within the {allowed:g} allowed."
    noise = "" if check.status == "fail" else NOISE
    return f"{opening}: {number(drop)} worse, where {allowed:g} is allowed{noise}."


def accepted(check: Check) -> str:
    return f"{subject(check)} is {number(check.value)}, which is accepted as the new normal."


def drift(check: Check) -> str:
    over = (check.value or 0) > (check.limit or 0)
    noise = NOISE * (over and check.status == "pass")
    side = "over" if over else "within"
    opening = f"{_beside_limit(check)} against {check.reference_days}"
    return f"{opening}, {side} the maximum of {check.limit:g}{noise}."


def presence(check: Check) -> str:
    parts = {"labelled": check.class_, "of": check.model, "in": check.where}
    who = " ".join(f"{link} {printable(part)}" for link, part in parts.items() if part)
    if check.n:
        return f"Rows {who} are back: there are {check.n:,}."
    return f"Rows {who} are gone, after {count(check.reference)} on {check.reference_days}."


def _beside_limit(check: Check) -> str:
    """Three decimals, or more where three would make the value look equal to the limit."""
    close = number(check.value) == number(check.limit) and check.value != check.limit
    return f"{subject(check)} is {f'{check.value:.6g}' if close else number(check.value)}"
