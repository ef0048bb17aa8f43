"""A limit: `min` and `max` are judged on the value itself, whatever the noise."""

from polareval.audit.checks.night import Night
from polareval.audit.config import Rule
from polareval.audit.result import Check
from polareval.findings.formats import number


def checks(night: Night, rule: Rule) -> list[Check]:
    made = [check for check, _ in night.of_rule(rule)]
    bounds = [("at least", rule.min), ("at most", rule.max)]
    wanted = " and ".join(f"{words} {bound:g}" for words, bound in bounds if bound is not None)
    for check in made:
        if check.reason or check.value is None:
            continue
        low = rule.min is not None and check.value < rule.min
        high = rule.max is not None and check.value > rule.max
        check.limit = check.alarm = rule.max if high or rule.min is None else rule.min
        if low or high:
            side = "over the maximum" if high else "under the minimum"
            check.status, check.reason = "fail", f"{beside_limit(check)}, {side} of {check.limit:g}."
        else:
            check.status, check.reason = "pass", f"{beside_limit(check)}, and must be {wanted}."
    return made


def beside_limit(check: Check) -> str:
    """Three decimals, or more where three would make the value look equal to the limit."""
    close = number(check.value) == number(check.limit) and check.value != check.limit
    return f"{check.subject} is {f'{check.value:.6g}' if close else number(check.value)}"
