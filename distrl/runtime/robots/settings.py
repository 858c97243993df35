"""The `robot` settings."""

from pydantic import Field, PositiveFloat, PositiveInt, ValidationInfo, field_validator, model_validator

from distrl.core.address import split_address
from distrl.settings import Settings


class RobotSettings(Settings):
    listen: str | None = None
    advertise: str | None = None
    seed_from: str | None = None
    share: float = Field(default=0.5, gt=0, lt=1)
    capacity: PositiveInt = 1_000_000
    max_debt: PositiveFloat = 1_000
    policy_every_seconds: PositiveFloat = 0.05
    eval_fraction: float = Field(default=0.2, gt=0, le=1)

    @property
    def enabled(self) -> bool:
        """Whether robots' steps take part in the run."""
        return self.listen is not None or self.seed_from is not None

    @field_validator("listen", "advertise", mode="before")
    @classmethod
    def _check_address(cls, address: object, info: ValidationInfo) -> object:
        if address is not None and not split_address(str(address))[1] and info.field_name == "advertise":
            raise ValueError("should have a port above 0")
        return address

    @model_validator(mode="after")
    def _check_together(self) -> "RobotSettings":
        if self.advertise and not self.listen:
            raise ValueError("robot.advertise needs robot.listen")
        return self
