"""What every section of the settings is made of."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

NAME_PATTERN = r"^[a-zA-Z0-9][a-zA-Z0-9_-]{0,62}$"
NAME_RULE = "1 to 63 letters, digits, - and _, starting with a letter or digit"

Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]


class Section(BaseModel):
    """A table of covey.toml. The docstring under a field is its description in the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
