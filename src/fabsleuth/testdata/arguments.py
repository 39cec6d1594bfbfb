"""Types of the arguments that several test-data tools take."""

from typing import Annotated, Literal

from pydantic import Field

Top = Annotated[int, Field(ge=1)]
Percent = Annotated[float, Field(ge=0, le=100)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Order = Literal["lowest", "highest"]
