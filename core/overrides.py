"""The `key=value` words of a command line."""

import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from core.errors import UserError

# Paths and names are taken as typed: to Hydra, blanks, commas, brackets, = and $ would be syntax.
_TEXT_KEY = re.compile(
    r"(.*[._])?(path|dir|file|folder|name|marker)|checkpoint|weight|source|output|predictions|labels|suffix"
)


def key_of(word: str) -> str:
    return word.partition("=")[0].lstrip("+~")


def is_text_key(key: str) -> bool:
    return bool(_TEXT_KEY.fullmatch(key))


def escape_interpolation(text: str) -> str:
    return re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + "\\${", text)


def typed_text(value: str) -> str:
    """Drop the quotes that people who know Hydra put around such values."""
    quoted = len(value) >= 2 and value[0] == value[-1] and value[0] in "'\""
    return value[1:-1] if quoted else value


def for_hydra(word: str) -> str:
    key, equals, value = word.partition("=")
    if not equals and not word.startswith("~"):
        raise UserError(f"{word}: expected key=value; put quotes around a value that has blanks")
    if not equals or not is_text_key(key_of(word)) or value == "null":
        return word
    if not typed_text(value):
        raise UserError(f"{word} has an empty value; give one, or null (is a shell variable unset?)")
    return f"{key}={QuotedString(escape_interpolation(typed_text(value)), Quote.single).with_quotes()}"


def parse(word: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([for_hydra(word)])[0]
    except HydraException as error:
        raise UserError(
            f"{word}: cannot be read; write key=value, lists as [a,b], and other text in 'quotes'"
        ) from error
