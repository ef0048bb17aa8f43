"""Drift: the scores' population stability index is over `max`, and beyond what ordinary nights show."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polareval.analysis.drift import Drift, Profile, Scores, shares_of, stability_index
from polareval.audit.checks.change import ACCEPTED, NOISE
from polareval.audit.checks.evidence import Test, Trial, holds, weigh
from polareval.audit.checks.limit import beside_limit
from polareval.audit.checks.night import Night, too_few
from polareval.audit.config import Rule
from polareval.audit.ordinary import ENOUGH_NIGHTS, Scale, Series
from polareval.audit.result import Check
from polareval.engine.stats.intervals import Array
from polareval.findings.formats import number

_ROOT = Scale(low=0)
_RUNS = (3, 5)  # over more nights, scores follow the season
# Where scores move at all, a storm can move them as far in a night as a break does. Only lasting tells them apart.
_FREEDOM = 1.5
_GROWN = 0.03  # the least share of all rows that a bin must gain to count by itself


@dataclass(frozen=True, eq=False)
class Binned:
    """One place's scores on each night, in the bins of its reference."""

    profile: Profile
    shares: Array
    sizes: Array
    held: bool
    nightly: Array | None = None

    @classmethod
    def of(cls, nightly: Array, usable: Array, held: Profile | None = None) -> "Binned | None":
        known = np.array([scores is not None for scores in nightly])
        if not known[-1] or not (held or (usable & known).any()):
            return None
        profile = held or Scores.pooled(nightly[usable & known].tolist()).profile(tails=True)
        shares, sizes = np.zeros((len(known), len(profile.shares))), np.zeros(len(known))
        shares[known], sizes[known] = shares_of(nightly[known].tolist(), profile.cuts), [s.size for s in nightly[known]]
        return cls(profile, shares, sizes, held is not None, nightly)

    def against(self, reference: Array) -> tuple[Array, Array]:
        """Each night's index against the reference nights other than itself, and their number of rows."""
        if self.held:
            then, size = np.array(self.profile.shares), np.full(len(self.sizes), self.profile.size)
        else:
            rows = np.where(reference, self.sizes, 0)
            size = rows.sum() - rows
            then = ((rows @ self.shares - rows[:, None] * self.shares) / size[:, None]).round(12)
        psi = stability_index(self.shares, then, self.sizes, size)
        return np.where(self.sizes > 0, np.where(size > 0, psi, 0), np.nan), np.where(size > 0, size, self.sizes)

    def restlessness(self, reference: Array) -> float:
        """From 0 if a usual night's index is about what sampling gives, to 1 if it is half as much again."""
        psi, others = self.against(reference)
        times = (psi / (1 / self.sizes + 1 / others) / ((self.shares[reference] > 0).any(axis=0).sum() - 1))[reference]
        return float(np.clip(4 * np.nanmean(times) - 5, 0, 1)) if np.isfinite(times).sum() >= ENOUGH_NIGHTS else 0.0


def trials(night: Night, rules: Sequence[Rule]) -> tuple[dict[Rule, list[Check]], list[Trial]]:
    """Each rule's checks, and the evidence on those that can be judged."""
    found = {rule: _of_rule(night, rule) for rule in rules}
    return {rule: own[0] for rule, own in found.items()}, [trial for own in found.values() for trial in own[1]]


def _of_rule(night: Night, rule: Rule) -> tuple[list[Check], list[Trial]]:
    made = list(night.of_rule(rule))
    open_ = [(check, place) for check, place in made if not check.reason]
    nightly = night.nights.scores(rule.by).take("scores", [place for _, place in open_], night.columns)
    usable = night.sound([check for check, _ in open_]) & night.reference
    checks, bins, sound = list[Check](), list[Binned](), list[Array]()
    for (check, _), scores, clean in zip(open_, nightly, usable, strict=True):
        held = night.memory.get(check)
        kept = held.reference if held and holds(night, held, clean.sum()) else None
        binned = Binned.of(scores, clean, Profile(kept.deciles, kept.shares, kept.size) if kept else None)
        check.limit = rule.max
        if night.is_fresh(rule):
            check.status, check.reason = "pass", f"{check.subject} starts afresh: tonight's level {ACCEPTED}."
        elif binned is None or binned.profile.size < rule.min_rows:
            too_few(check, rule, binned.profile.size if binned else 0, f"its reference, {night.reference_days},")
        else:
            checks.append(check)
            bins.append(binned)
            sound.append(clean)

    def measure(reference: Array) -> Series:
        psi, others = np.array([one.against(mask) for one, mask in zip(bins, reference, strict=True)]).swapaxes(0, 1)
        sizes = np.array([one.sizes for one in bins])
        return Series.around(psi, np.sqrt(1 / sizes + 1 / others), sizes, _ROOT)

    restless = np.array(
        [one.restlessness(clean & (night.age >= _RUNS[-1])) for one, clean in zip(bins, sound, strict=True)]
    )
    test = Test(-1, ceiling=rule.max, freedom=_FREEDOM, restless=restless, runs=_RUNS, steady=True)
    found = weigh(night, checks, measure, test)
    for trial in found:
        row = next(row for row, check in enumerate(checks) if check is trial.check)
        binned = bins[row]
        profile, size = binned.profile, binned.sizes[-1]
        psi = float(stability_index(binned.shares[-1], np.array(profile.shares), size, np.array(profile.size)))
        trial.check.value = psi
        trial.reference.deciles, trial.reference.shares, trial.reference.size = (
            profile.cuts,
            profile.shares,
            profile.size,
        )
        if trial.p_value < 1:  # a night with few rows has a high index by chance
            bins_used = int(((binned.shares[-1] > 0) | (np.array(profile.shares) > 0)).sum())
            sampling = Drift(psi, psi / (1 / size + 1 / profile.size), bins_used - 1)
            trial.p_value = max(trial.p_value, sampling.p_value if trial.nights == 1 else 0)
        if psi > (rule.max or 0) and not binned.held:
            trial.p_value = min(1, 2 * min(trial.p_value, _strangest_bin(night, trial, binned, restless[row])))
    return [check for check, _ in made], found


def _strangest_bin(night: Night, trial: Trial, binned: Binned, restless: float) -> float:
    """The p-value of the bin that has grown most. Storms move scores far, but along a way that other nights show."""
    older = night.sound([trial.check])[0] & night.reference
    older[-_RUNS[-1] :] = False  # nights that may be broken already must not set the bins
    if older.sum() >= ENOUGH_NIGHTS and binned.nightly is not None:
        binned = Binned.of(binned.nightly, older) or binned
    bins = binned.shares.shape[1]
    # No bin is taken to be steadier than the usual index says that bins are.
    rows = np.minimum(binned.sizes, (bins - 1) / max(trial.usual, 1e-12))
    series = Series.of_shares(binned.shares.T, np.tile(rows, (bins, 1)))
    found = weigh(
        night,
        [trial.check] * bins,
        lambda _: series,
        Test(-1, tolerance=_GROWN, freedom=_FREEDOM, restless=restless, runs=_RUNS, steady=True),
    )
    return int(bins) * min((one.p_value for one in found), default=1.0)


def word(trial: Trial) -> None:
    """Give a decided check its sentence."""
    check = trial.check
    over = (check.value or 0) > (check.limit or 0)
    lately = f" (and {number(trial.value)} over the last {trial.nights} nights)" if trial.nights > 1 else ""
    ending = f"{'over' if over else 'within'} the maximum of {check.limit:g}"
    if over and check.status == "pass":
        ending += NOISE
    elif not over and check.status == "fail":
        ending += ", but it takes more nights like this to count as a recovery"
    check.reason = f"{beside_limit(check)}{lately} against {check.reference_days}, {ending}."
