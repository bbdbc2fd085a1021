"""The base of every option and reply, and the kinds of field that many share."""

from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from howdeep_proto.errors import InputError, validation_message

Part = TypeVar("Part", bound="Message")


class Message(BaseModel):
    """Immutable, and strict about unknown fields: a misspelt option must not be ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """From a user's values: a bad one is an `InputError` of one line."""
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(validation_message(error.errors())) from None

    def part(self, kind: type[Part]) -> Part:
        """Only the options of one step, so that the others stay out of its cache keys."""
        return kind(**self.model_dump(include=set(kind.model_fields)))


class Reply(Message):
    """Passes over unknown fields, so that an older client can use a newer server."""

    model_config = ConfigDict(extra="ignore")


def split_names(value: Any) -> Any:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        return value
    names = (name.strip() for text in texts for name in text.split(","))
    return tuple(dict.fromkeys(name for name in names if name))


Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]
"""`"a,b"`, `["a", "b"]` and `["a,b"]` are the same; repeats are dropped."""
Seed = Annotated[int, Field(ge=0, lt=2**32)]
