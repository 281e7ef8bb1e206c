"""Figures, their targets, and how they are printed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

NO_RIVAL = "needs ngit-grasp on the PATH"
LABEL_WIDTH = 46


@dataclass(frozen=True, slots=True)
class Target:
    sense: Literal["at most", "at least"]
    bound: float

    def is_met_by(self, value: float) -> bool:
        return value <= self.bound if self.sense == "at most" else value >= self.bound


def at_most(bound: float) -> Target:
    return Target("at most", bound)


def at_least(bound: float) -> Target:
    return Target("at least", bound)


@dataclass(frozen=True, slots=True)
class Figure:
    label: str
    text: str
    target: str = ""
    verdict: str = ""

    def __str__(self) -> str:
        label = self.label[:LABEL_WIDTH].ljust(LABEL_WIDTH)
        return f"  {label}{self.text:<34}{self.target:<20}{self.verdict}".rstrip()


def measured(
    label: str, samples: Sequence[float], unit: str, target: Target | None = None
) -> Figure:
    """The median, and the range if there are several samples."""
    value = median(samples)
    text = f"{number(value)} {unit}"
    if len(samples) > 1:
        text += f" ({number(min(samples))} to {number(max(samples))})"
    if target is None:
        return Figure(label, text)
    verdict = "met" if target.is_met_by(value) else "MISSED"
    return Figure(label, text, f"{target.sense} {target.bound:g} {unit}", verdict)


def ratio(label: str, over: Sequence[float], under: Sequence[float], target: Target) -> Figure:
    return measured(label, [median(over) / median(under)], "x", target)


def against_rival(
    label: str, samples: Sequence[Sequence[float]], unit: str, target: Target
) -> list[Figure]:
    """`samples` holds ours, then the rival's if it ran. The target is for ours over theirs."""
    ours = measured(f"{label}, purgatorio", samples[0], unit)
    if len(samples) == 1:
        return [ours, Figure(f"{label}, ngit-grasp", NO_RIVAL)]
    return [
        ours,
        measured(f"{label}, ngit-grasp", samples[1], unit),
        ratio("purgatorio / ngit-grasp", samples[0], samples[1], target),
    ]


def percentile(samples: Sequence[float], percent: int) -> float:
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
