"""A loss that most of a job's sources share, and for which none is blamed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xbaton_xspace._analysis.compare.causes import in_ms, share_of
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.profile import Profile
from xbaton_xspace._analysis.reduce.sources import SourceProfile, names_of
from xbaton_xspace._analysis.report import Finding, Place

# A smaller share of a step makes no finding.
MIN_SHARE = 0.05


class SharedLoss(NamedTuple):
    """A loss in each step that more than half of the sources reach."""

    ms: float
    source: SourceProfile
    """The source that loses just that much."""
    step_ms: float
    everyone: Sequence[SourceProfile]
    losses_ms: Floats

    @property
    def text(self) -> str:
        return share_of(self.ms, self.step_ms, max_share=1)

    def spread(self) -> list[str]:
        """Return a sentence, if the sources differ."""
        least, most = in_ms(self.losses_ms.min()), in_ms(self.losses_ms.max())
        text = f"{names_of(self.everyone)} lose from {least} to {most} a step to it."
        return [text] if least != most else []

    def finding(
        self, kind: str, text: str, advice: str, where: list[Place], evidence: list[str]
    ) -> Finding:
        return Finding(kind, [], self.ms, [], where, text, advice, self.ms, evidence)


def shared_loss(sources: Sequence[SourceProfile], losses_ms: Floats) -> SharedLoss:
    middle = np.argsort(losses_ms, kind="stable")[(len(sources) - 1) // 2]
    ms, source = round(float(losses_ms[middle]), 4), sources[middle]
    return SharedLoss(ms, source, _working_step_ms(source.profile), sources, losses_ms)


def _working_step_ms(profile: Profile) -> float:
    """Return the mean step, without the time that a server has marked as idle."""
    step_ns, idle = float(profile.steps.lengths_ns.mean()), profile.idle
    marked_ns = float(idle.per_step_ns.mean()) - idle.untraced_share * step_ns if idle else 0
    return max(1, step_ns - marked_ns) / 1e6
