"""The base class of the pydantic configuration models."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Settings(BaseModel):
    """An immutable model that rejects unknown keys, NaN and Inf."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def format_validation_error(error: ValidationError) -> str:
    """Format `error` as one line of "key: message" items."""
    messages = []
    for details in error.errors():
        key = ".".join(map(str, details["loc"]))
        messages.append(f"{key}: {details['msg']}" if key else details["msg"])
    return "; ".join(messages)
