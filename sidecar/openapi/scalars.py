"""Numbers, bytes and times. Of the spellings that the codecs take, each has the one that generators know."""

import sys

from sidecar.openapi.types import Type, checked

_LARGEST_FLOAT = 3.4028235e38
_YEAR = "(000[1-9]|00[1-9][0-9]|0[1-9][0-9]{2}|[1-9][0-9]{3})"
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_BASE64 = "[A-Za-z0-9+/]"
_PADDINGS = ("", "==", "=")  # by the number of bytes past a multiple of three

DATE = f"({_YEAR}-{_DAY}|([0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"
TIME = "([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]+)?"
OFFSET = "(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])"


def text(pattern: str, **keywords: object) -> Type:
    return checked({"type": "string", **keywords}, {"pattern": f"^({pattern})$"})


def integer(low: int, high: int) -> Type:
    return {
        "type": "integer",
        "format": "int32" if high < 2**31 else "int64",
        "minimum": low,
        "maximum": high,
    }


def real(format: str) -> Type:
    largest = _LARGEST_FLOAT if format == "float" else sys.float_info.max
    return checked({"type": "number", "format": format}, {"minimum": -largest, "maximum": largest})


def base64(size: int | None = None) -> Type:
    if size is None:
        return text(f"({_BASE64}{{4}})*({_BASE64}{{2}}==|{_BASE64}{{3}}=)?", format="byte")
    length = (size + 2) // 3 * 4
    return text(f"{_BASE64}*{_PADDINGS[size % 3]}", format="byte", minLength=length, maxLength=length)


def digits_up_to(limit: int) -> str:
    """A pattern for the numbers from 1 to a limit of two digits or more."""
    digits = str(limit)
    shorter = f"[1-9][0-9]{{0,{len(digits) - 2}}}"
    as_long = [
        f"{digits[:at]}[{lowest}-{int(digit) - 1}][0-9]{{{len(digits) - at - 1}}}"
        for at, digit in enumerate(digits)
        if int(digit) > (lowest := 0 if at else 1)
    ]
    return f"({'|'.join([shorter, *as_long, digits])})"


BOOLEAN: Type = {"type": "boolean"}
STRING: Type = {"type": "string"}
INT32 = integer(-(2**31), 2**31 - 1)
INT64 = integer(-(2**63), 2**63 - 1)
TIMESTAMP = text(f"{DATE}T{TIME}{OFFSET}", format="date-time")
UUID = text("-".join(f"[0-9a-fA-F]{{{digits}}}" for digits in (8, 4, 4, 4, 12)), format="uuid")
