"""Parses rates as people write them: `5/m`, `100/10min`, `10 per second; 1,000 per hour`."""

import re
from decimal import Decimal
from typing import NamedTuple

# Scripts count in Lua's doubles, which are exact for sums and microsecond times of this size.
MAX_LIMIT = 10**12
MAX_DAYS = 3650

_UNITS = {
    7 * 86_400_000: "w wk wks week weeks",
    86_400_000: "d day days",
    3_600_000: "h hr hrs hour hours",
    60_000: "m min mins minute minutes",
    1000: "s sec secs second seconds",
    1: "ms millisecond milliseconds",
}
_MILLISECONDS = {name: length for length, names in _UNITS.items() for name in names.split()}
_RATE = re.compile(
    r"""
    (?P<limit> \d+ | \d{1,3} (?:[,_]\d{3})+ ) \s* (?:requests?\s*)?
    (?: / | per | every ) \s*
    (?P<multiple> \d+ (?:\.\d+)? )? \s* (?P<unit> [a-z]* )
    """,
    re.VERBOSE | re.IGNORECASE,
)
# A comma separates rates, unless it groups a number's digits.
_SEPARATOR = re.compile(r"[;\n]|(?<!\d),")


class Rate(NamedTuple):
    limit: int
    period_ms: int

    def __str__(self) -> str:
        length = next(length for length in _UNITS if self.period_ms % length == 0)
        multiple = self.period_ms // length
        return f"{self.limit}/{multiple if multiple > 1 else ''}{_UNITS[length].split()[0]}"


def parse_rates(text: str) -> tuple[Rate, ...]:
    """Return the rates in `text`, shortest period first, or raise ValueError."""
    if not isinstance(text, str):
        raise TypeError(f"A rate is text with a period, such as '5/m', not {text!r}.")
    rates = {_parse(part.strip()) for part in _SEPARATOR.split(text) if part.strip()}
    if not rates:
        raise ValueError("The rate is empty. Write it as '5/m' or '10/s;1000/h'.")
    if len({rate.period_ms for rate in rates}) < len(rates):
        raise ValueError(f"The rate {text!r} gives two limits for one period.")
    return tuple(sorted(rates, key=lambda rate: rate.period_ms))


def _parse(text: str) -> Rate:
    match = _RATE.fullmatch(text)
    if not match:
        raise ValueError(
            f"Cannot read the rate {text!r}. Write a whole number and a period, "
            "as in '5/m', '100/10min' or '10 per second'."
        )
    unit = match["unit"]
    if unit == "M":
        raise ValueError(f"'M' in the rate {text!r} could be minutes or months: use 'm' or '30d'.")
    if unit.lower() not in _MILLISECONDS:
        raise ValueError(
            f"The period of the rate {text!r} needs a unit of fixed length: "
            "ms, s, m, h, d or w. For a month, write '30d'."
        )
    limit = int(re.sub("[,_]", "", match["limit"]))
    period = Decimal(match["multiple"] or 1) * _MILLISECONDS[unit.lower()]
    if limit > MAX_LIMIT:
        raise ValueError(f"The limit of the rate {text!r} is over {MAX_LIMIT:,}.")
    if not 0 < period <= MAX_DAYS * _MILLISECONDS["d"] or period % 1:
        raise ValueError(
            f"The period of the rate {text!r} must be whole milliseconds, "
            f"from 1 ms to {MAX_DAYS} days."
        )
    return Rate(limit, int(period))
