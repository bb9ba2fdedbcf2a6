"""Check a mapping against a pydantic model, and say what is wrong in the user's terms."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from samebits.base.errors import SamebitsError, choices


class Schema(BaseModel):
    """Frozen and strict. A field's description completes the sentence "It must be ..."."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


S = TypeVar("S", bound=Schema)


def validate(schema: type[S], values: dict[str, Any], spell: Callable[[str], str] = str) -> S:
    """Return `values` as a `schema`, whose defaults fill blanks. Errors `spell` each key."""
    for name in values.keys() - schema.model_fields.keys():
        raise SamebitsError(f"unknown key {spell(name)}. {choices(schema.model_fields, name)}")
    try:
        return schema(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
    name, *inner = map(str, problem["loc"])
    wanted = schema.model_fields[name].description
    if wanted and name in values:
        raise SamebitsError(f"{spell(name)} is {values[name]!r}. It must be {wanted}.")
    place = ".".join((name, *inner))
    raise SamebitsError(f"{spell(place)}: {problem['msg']}. Correct that entry.")
