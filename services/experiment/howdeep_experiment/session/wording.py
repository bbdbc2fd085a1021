"""What participants read: the consent, the instructions, and every button, prompt and message."""

import json
import re
import tomllib
from pathlib import Path

from pydantic import Field, ValidationError, ValidationInfo, field_validator

from howdeep_proto.errors import InputError, validation_message
from howdeep_proto.files.text import decode, read_bytes
from howdeep_proto.message import Message

INSTRUCTIONS = (
    "Keep your eyes on the cross. A picture will flash there for a moment. "
    "Say what it showed as fast and as accurately as you can."
)
_BLANK = re.compile(r"\{\w*\}")


class Wording(Message):
    """The page fills in the blanks, such as `{block}`."""

    language: str = Field(default="en", pattern=r"^[a-z]{2,3}(-[A-Z][a-z]{3})?(-[A-Z]{2})?$")
    title: str = "Picture study"

    consent: str = "Consent"
    agree: str = "I agree and want to take part"
    decline: str = "I do not agree"
    updated: str = "The study was updated while this page was open. Please read it again."
    declined: str = "Nothing about you has been stored. You can close this page."
    declined_after_starting: str = (
        "Nothing new has been stored. You started this study earlier, and what you did then is "
        "kept. Ask the researchers if you want it deleted."
    )

    practice: str = "Practice"
    about_practice: str = (
        "The practice is slower than the study, and tells you whether you were right."
    )
    block: str = "Block {block} of {blocks}"
    deadline: str = "You have {seconds} s to answer each picture."
    start: str = "Rest a finger on each key, and press the space bar to start."
    correct: str = "Correct"
    wrong: str = "Wrong"
    faster: str = "Please respond faster!"
    score: str = "In the last block, {percent}% of your answers were right."
    no_answers: str = "In the last block, you gave no answers."
    timeouts: str = "Too slow: {timeouts}."
    paused: str = "Paused"
    stay: str = "Please stay in this window during a block."
    waiting: str = (
        "Saving and loading. If this takes long, check your connection. Nothing is lost, and the "
        "study goes on by itself."
    )
    thanks: str = "Thank you"
    code: str = "All your answers are saved. Your completion code is:"
    finish: str = "Finish and return"

    checking_display: str = "Checking your display."
    small_window: str = (
        "This window is too small for the pictures. Make it larger, or zoom out. The study then "
        "goes on by itself."
    )
    slow_display: str = (
        "Your display shows {rate} frames a second, which is too slow for this study. Plug in your "
        "computer, turn off battery saving, or use another screen. The study then goes on by "
        "itself. If nothing helps, please open the link on another computer."
    )
    unsteady_display: str = (
        "Your computer is too busy to show the pictures on time. Please close other programs and "
        "tabs, and turn off battery saving."
    )
    needs_computer: str = (
        "This study needs a computer with a keyboard. Please open the link on one."
    )
    needs_storage: str = (
        "Please allow this site to store data in your browser, then reload the page."
    )

    no_id: str = (
        "This link has no participant id. Please open the study from the site that sent you here."
    )
    bad_id: str = (
        "'{id}' is not a participant id. Please open the study again from the site that sent you "
        "here."
    )
    other_browser: str = (
        "This id has already started in another browser. Please go on there, or ask the "
        "researchers to release it."
    )
    other_tab: str = "The study is now open in another tab. Please close this one."
    signed_out: str = "This browser is not signed in to the study. Please reload."
    full: str = "This study is full."
    failure: str = "Something went wrong ({error}). Please reload the page to go on where you were."

    @field_validator("*")
    @classmethod
    def _check_text(cls, text: str, info: ValidationInfo) -> str:
        if not text.strip():
            raise ValueError("it is empty; write a text, or remove the line")
        known = _BLANK.findall(cls.model_fields[str(info.field_name)].default)
        if unknown := [blank for blank in _BLANK.findall(text) if blank not in known]:
            raise ValueError(f"it has no blank {unknown[0]}")
        return text

    def as_toml(self) -> str:
        return "\n".join(f"{name} = {json.dumps(text, ensure_ascii=False)}" for name, text in self)


class Texts(Message):
    """All that participants read."""

    consent: str
    instructions: str = INSTRUCTIONS
    wording: Wording = Wording()


def read_texts(consent: Path, instructions: Path | None, wording: Path | None) -> Texts:
    return Texts(
        consent=_read_prose(consent),
        instructions=_read_prose(instructions) if instructions else INSTRUCTIONS,
        wording=_read_wording(wording) if wording else Wording(),
    )


def _read_wording(path: Path) -> Wording:
    """What the file leaves out stays in English."""
    try:
        return Wording(**tomllib.loads(_read(path)))
    except tomllib.TOMLDecodeError as error:
        problem = f'{error}. Each line must read name = "text"'
    except ValidationError as error:
        problem = validation_message(error.errors()).rstrip(".")
    raise InputError(f"{str(path)!r}: {problem}. `howdeep experiment wording` prints a sample.")


def _read_prose(path: Path) -> str:
    if text := _read(path).strip():
        return text
    raise InputError(f"{str(path)!r} is empty. Write the text that participants should read.")


def _read(path: Path) -> str:
    return decode(read_bytes(path, str(path)), str(path))
