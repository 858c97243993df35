"""The base of every group of settings."""

from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Fraction = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Frozen, with no unknown keys, no NaN, and named choices in any letter case."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, ser_json_inf_nan="constants", defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _tidy(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        kinds = (annotation, *get_args(annotation))
        if isinstance(value, bool) and bool not in kinds:
            raise ValueError("should not be true or false")
        choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
        is_optional = type(None) in kinds
        if value is None and "none" in choices and not is_optional:
            return "none"
        if not isinstance(value, str):
            return value
        if is_optional and value.lower() == "none" and "none" not in choices:
            return None
        if value.startswith("~/"):  # A shell does not expand it after `key=`.
            return str(Path(value).expanduser())
        return value.lower() if choices else value
