"""The `[testdata]` table of `fabsleuth.toml`."""

from typing import Self

from pydantic import Field, model_validator

from fabsleuth.core.settings import Section
from fabsleuth.lab import Lab


class AnalysisSettings(Section):
    """Limits that the analyses judge by. The AEC figures are second-hand, so a lab can edit them.

    Attributes:
        pat_sigmas: Part average testing (AEC-Q001) limits lie this many robust sigmas from the median.
        pat_iqr_per_sigma: The robust sigma is the interquartile range over this.
        review_sigmas: A lot this far from the mean (AEC-Q002's SYL1 and SBL1) is held for review.
        hold_sigmas: A lot this far from the mean (SYL2 and SBL2) may be impounded.
        baseline_lots: The fewest lots from which statistical yield and bin limits are set.
        comparison_lots: The most other lots that a named lot is compared with: those tested nearest in time.
        cpk_target: A test is called capable from this Cpk up.
        significance: The false-alarm rate of a comparison, a trend or a screen.
    """

    pat_sigmas: float = Field(6.0, gt=0)
    pat_iqr_per_sigma: float = Field(1.35, gt=0)
    review_sigmas: float = Field(3.0, gt=0)
    hold_sigmas: float = Field(4.0, gt=0)
    baseline_lots: int = Field(6, ge=2)
    comparison_lots: int = Field(100, ge=10)
    cpk_target: float = Field(1.33, gt=0)
    significance: float = Field(0.05, gt=0, lt=0.5)

    @model_validator(mode="after")
    def _hold_lies_past_review(self) -> Self:
        if self.hold_sigmas < self.review_sigmas:
            raise ValueError("hold_sigmas must be at least review_sigmas")
        return self


def analysis_settings(lab: Lab) -> AnalysisSettings:
    return lab.settings.section("testdata", AnalysisSettings)
