"""Checks on small values that stand for great work. Both directions make them, so that a sender
hears of a refusal itself."""

import re
from decimal import Decimal

from legionpy_sandbox.wire._format import (
    MAX_DECIMAL_DIGITS,
    MAX_FRACTION_BITS,
    MAX_IMPLIED_ITEMS,
    MAX_INT_BITS,
    WireError,
)

_ZONE_KEY = re.compile(r"[\w+-]{1,40}(/[\w+-]{1,40}){0,3}", re.ASCII)


def integer(number: int) -> int:
    if number.bit_length() > MAX_INT_BITS:
        raise WireError(f"an int of over {MAX_INT_BITS:,} bits can't cross; send hex() of it")
    return number


def fraction(numerator: int, denominator: int) -> tuple[int, int]:
    if max(numerator.bit_length(), denominator.bit_length()) > MAX_FRACTION_BITS:
        raise WireError(
            f"a Fraction with terms of over {MAX_FRACTION_BITS:,} bits can't cross;"
            " use limit_denominator() first"
        )
    return numerator, denominator


def decimal_text(number: Decimal) -> str:
    text = str(number).replace("e", "E")  # the case would follow the current context
    if len(text) > MAX_DECIMAL_DIGITS or abs(number.adjusted()) > MAX_DECIMAL_DIGITS:
        raise WireError(
            f"a Decimal with digits or an exponent past {MAX_DECIMAL_DIGITS:,} can't cross;"
            " send str() of it"
        )
    return text


def range_length(numbers: range) -> int:
    if max(abs(numbers.start), abs(numbers.stop), abs(numbers.step)).bit_length() > 256:
        raise WireError("a range with bounds of over 256 bits can't cross; send the bounds")
    return (numbers[-1] - numbers[0]) // numbers.step + 1 if numbers else 0


def implied(count: int) -> int:
    if count > MAX_IMPLIED_ITEMS:
        raise WireError(
            f"ranges or empty arrays that span over {MAX_IMPLIED_ITEMS:,} items can't cross;"
            " send their bounds"
        )
    return count


def zone_key(key: str | None) -> str:
    if key is None or not _ZONE_KEY.fullmatch(key):
        raise WireError("only a time zone with a name such as 'Europe/Paris' can cross")
    return key
