"""The exception and warning types of rowdist, and helpers that format their messages."""

import difflib
import inspect
import math
import re
import traceback
import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

SINGLE_SELECT_MESSAGE = "The query must be one SELECT: rowdist only reads its source."

# Group 1 is the text before the password: in `scheme://user:password@host`, in the same without
# a scheme, and in `password=...`.
_URL_PASSWORD = re.compile(r"(?s)(\w:/+[^:/\s]*:).*(?=@)")
_BARE_PASSWORD = re.compile(r"(\w:)[^\s/]+(?=@[\w.-]+[:/])")
_NAMED_PASSWORD = re.compile(r"""(?i)((?:password|passwd|pwd)\s*(?:=|%3D)\s*)('[^']*'|[^\s'"]+)""")


class RowdistError(ValueError):
    """The error that rowdist raises for invalid input.

    Parameters
    ----------
    message : str
        One line that names the cause, its location and the remedy. Passwords in it are redacted.
    """

    def __init__(self, message: str) -> None:
        super().__init__(redact_passwords(message))


class RowdistWarning(UserWarning):
    """A warning about a decision that rowdist made about the data, which may be unexpected."""


def redact_passwords(text: str) -> str:
    """Replace passwords in `text` with `***`.

    Any message may quote a database URL, because a user can pass one in the wrong argument.
    """
    for pattern in (_URL_PASSWORD, _BARE_PASSWORD, _NAMED_PASSWORD):
        text = pattern.sub(r"\1***", text)
    return text


def emit_warnings(notes: Iterable[str]) -> None:
    """Emit each note as a RowdistWarning, attributed to the first caller outside rowdist."""
    stack_level = 1
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if not frame.f_globals.get("__name__", "").startswith("rowdist"):
            break
        stack_level += 1
    for note in notes:
        warnings.warn(note, RowdistWarning, stacklevel=stack_level)


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Quote the first `max_count` names for a message. `repr` escapes control characters."""
    quoted = [repr(name) for name in names]
    suffix = f" and {len(quoted) - max_count:,} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def build_unknown_name_error(
    noun: str, name: object, valid_names: Iterable[str], container: str = ""
) -> RowdistError:
    """Return the error for a `name` that is not in `valid_names`, suggesting the closest one.

    `noun` is what the name denotes, such as "column", and `container` is where it was looked up.
    """
    names_by_lowercase = {candidate.lower(): candidate for candidate in valid_names}
    if matches := difflib.get_close_matches(str(name).lower(), names_by_lowercase, n=1):
        hint = f"Did you mean {names_by_lowercase[matches[0]]!r}?"
    elif names_by_lowercase:
        hint = f"Choose from {format_names(names_by_lowercase.values())}."
    else:
        hint = "There are none."
    location = f" in {container}" if container else ""
    return RowdistError(f"No {noun} {name!r}{location}. {hint}")


def validate_single_table(names: Sequence[str], database_label: str) -> None:
    """Raise unless there is exactly one table, which is required if its name is omitted."""
    if not names:
        raise RowdistError(
            f"There is no table in {database_label}. Check that it is the right database."
        )
    if len(names) > 1:
        raise RowdistError(
            f"There are {len(names)} tables in {database_label}. Name one of {format_names(names)}."
        )


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, without its final punctuation."""
    return str(error).strip().partition("\n")[0].rstrip(".!")


def validate_number(
    name: str, value: object, minimum: float, maximum: float = math.inf, *, is_integer: bool = False
) -> None:
    """Raise unless the parameter `name` has a finite `value` in [`minimum`, `maximum`]."""
    is_number = isinstance(value, Integral if is_integer else Real) and not isinstance(value, bool)
    if is_number and minimum <= value <= maximum and value < math.inf:  # type: ignore[operator]
        return
    bounds = (
        f"from {minimum:,} to {maximum:,}" if maximum < math.inf else f"of at least {minimum:,}"
    )
    expected_type = "a whole number" if is_integer else "a number"
    raise RowdistError(f"{name} must be {expected_type} {bounds}, not {value!r}.")
