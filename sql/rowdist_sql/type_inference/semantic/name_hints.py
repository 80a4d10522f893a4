"""Type hints from a column's name. They are English only: otherwise the data alone decide."""

import re

_QUANTITY_PATTERN = re.compile(
    r"\b(price|cost|amount|amt|total|sum|fee|cents|balance|salary|wage|income|revenue|sales|value"
    r"|population|count|qty|quantity|size|area|length|height|weight|distance|miles|age|years?"
    r"|days|hours|minutes|seconds|duration|score|rate|of|per)\b|^(n|num|number|no) "
    r"|\b(avg|average|mean|median|max|min|largest|smallest)\b"
)
_ENTITY_WORDS = (
    "account|acct|card|customer|client|member|employee|vendor|supplier|merchant|provider"
    "|store|shop|branch|department|dept|product|item|part|article|flight|route|policy"
)
# Patterns match whole words. A compound matches only if both of its parts are known, as in SHIPZIP.
_CONTACT_PREFIXES = (
    rf"{_ENTITY_WORDS}|merch|cust|bill(ing)?|ship(ping)?|home|work|office|contact|mobile|cell"
)
_EVENT_PREFIXES = "start|end|event|create|created|update|updated|order|unix|epoch|date"
_CODE_PATTERN = re.compile(
    rf"\b(({_CONTACT_PREFIXES})?(zip|postal|(tele)?phone|(zip|post|bar|pin)code)"
    r"|code|id|mcc|sku|upc|ean|isbn|fips|naics|ssn|fax|plz|status|type)"
    r"( (number|num|no|nr|\d+))?$"
)
_ENTITY_NUMBER_PATTERN = re.compile(
    rf"\b({_ENTITY_WORDS}) ?(number|num|no|nr)$|^({_ENTITY_WORDS})$"
)
_SERIAL_PATTERN = re.compile(
    r"\b(invoice|order|receipt|ticket|transaction|document|voucher|serial|sequence|seq)"
    r"( ?(number|num|no|nr|id))?$"
)
_TIME_PATTERN = re.compile(
    rf"\b(({_EVENT_PREFIXES})?(time|timestamp|date)|ts|epoch|unix|at|created|updated)"
    r"( (s|ms|utc))?$"
)
_YEAR_PATTERN = re.compile(r"^((fiscal|financial|calendar|tax|report|reporting) )?(year|yr|fy)$")
_HOUR_PATTERN = re.compile(r"^((?!per )\w+ )?(hour|hr)( of( the)? day)?$")
_BIRTH_PATTERN = re.compile(r"\b((dateof|yearof)?birth|birth(date|day|year)|born|dob)\b")
_CUMULATIVE_PATTERN = re.compile(
    r"\b(cumulative|cum|cumsum|running (total|sum|count))\b"
    r"|^batch( id| no| number)?$"
)
# Matches in storeNo and HTTPStatus, but not after the one-letter prefix of iPhone or IPhone.
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?<!\b[ie])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")


def _split_into_words(name: str) -> str:
    """Return lowercase words with spaces between: "store no" for storeNo, STORE_NO or Store #."""
    spaced = _CAMEL_CASE_BOUNDARY.sub(" ", name.replace("_", " ")).replace("#", " no ")
    return " ".join(re.findall(r"[^\W\d]+|\d+", spaced.lower()))


def is_quantity_name(name: str) -> bool:
    return bool(_QUANTITY_PATTERN.search(_split_into_words(name))) and not is_code_name(name)


def is_code_name(name: str) -> bool:
    """Match "area code" and "store number", but not "lines of code" or "minutes by phone"."""
    text = _split_into_words(name)
    if re.search(r"\b(of|per|by|on)\b|^(n|num|number|total) ", text):
        return False
    return bool(_CODE_PATTERN.search(text) or _ENTITY_NUMBER_PATTERN.search(text))


def is_serial_name(name: str) -> bool:
    return bool(_SERIAL_PATTERN.search(_split_into_words(name))) and not is_quantity_name(name)


def is_time_name(name: str) -> bool:
    return bool(_TIME_PATTERN.search(_split_into_words(name)))


def is_year_name(name: str) -> bool:
    """Match the year of the record itself, but not "year built" or "birth year"."""
    return bool(_YEAR_PATTERN.search(_split_into_words(name)))


def is_hour_name(name: str) -> bool:
    return bool(_HOUR_PATTERN.search(_split_into_words(name)))


def is_cumulative_name(name: str) -> bool:
    return bool(_CUMULATIVE_PATTERN.search(_split_into_words(name)))


def is_birth_name(name: str) -> bool:
    return bool(_BIRTH_PATTERN.search(_split_into_words(name)))
