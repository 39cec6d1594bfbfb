"""Which jobs a search or a count covers."""

from datetime import date

from pydantic import Field

from fabsleuth.core.tool import ArgumentGroup


class JobFilters(ArgumentGroup):
    """Filters that the job tools share. By default no job is left out."""

    packages: list[str] = Field([], description='Packages or their families, such as "QFN".')
    products: list[str] = Field([], description="Products (part numbers).")
    customers: list[str] = Field([], description="Customer names.")
    mechanisms: list[str] = Field([], description="Recorded failure mechanisms.")
    lots: list[str] = Field([], description="Wafer or assembly lots.")
    status: str | None = Field(None, description='The job\'s status, such as "open".')
    since: date | None = Field(None, description="First date on which a job was opened.")
    until: date | None = Field(None, description="Last date on which a job was opened.")


NO_FILTERS = JobFilters()
