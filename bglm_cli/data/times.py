"""Dates and times as R counts them: a date in days, and a time in seconds, since 1970 began in UTC."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Literal

import numpy as np

from bglm_cli.arrays import Array

TimeUnit = Literal["days", "seconds"]
DAY = 86_400
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Any usual way of writing a date or a time, which may be ambiguous.
DATE_LIKE = re.compile(
    rf"(\d{{1,4}}[-/.](\d\d?|[^\W\d]{{3}})[-/.]\d{{1,4}}|\d\d? {_MONTH} \d{{4}}"
    rf"|{_MONTH} \d\d?, \d{{4}})([ T].*)?"
    r"|\d\d?:\d\d(:[\d.]+)?( ?[AP]M)?",
    re.IGNORECASE,
)
_DATE = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)")
_CLOCK = re.compile(r"[ T](\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?(Z|UTC|GMT|([-+])(\d\d):?(\d\d)?)?")
_ELAPSED = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_R_CODES = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y", "%e": "%d", "%h": "%b"}


@dataclass(frozen=True)
class Times:
    """Dates or times as numbers, with NaN where one is missing."""

    values: Array
    unit: TimeUnit

    def counted_in(self, unit: TimeUnit) -> "Times":
        """The same moments in days or in seconds."""
        if unit == self.unit:
            return self
        return Times(self.values * DAY if unit == "seconds" else self.values / DAY, unit)


def parse_iso(texts: Sequence[str]) -> Times | None:
    """Dates that start with the year, with or without a time; or H:M:S alone. None unless all are such."""
    read = _elapsed if texts and _ELAPSED.fullmatch(texts[0]) else iso_seconds
    seconds = []
    for text in texts:
        if (value := read(text)) is None:
            return None
        seconds.append(value)
    times = Times(np.array(seconds, dtype=float), "seconds")
    return times.counted_in("days") if all(map(_DATE.fullmatch, texts)) else times


def iso_seconds(text: str, zone: tzinfo = UTC) -> float | None:
    """The moment that a date such as 2024-03-01 or 2024-03-01T09:30+01:00 names, or None."""
    if not (date := _DATE.match(text)):
        return None
    if not (clock := _CLOCK.fullmatch(text[date.end() :] or " 0:00")):
        return None
    hour, minute, second, offset, sign, hours, minutes = clock.groups()
    year, month, day = map(int, date.groups())
    try:
        moment = datetime(year, month, day, int(hour), int(minute), tzinfo=UTC if offset else zone)
    except ValueError:
        return None
    ahead = timedelta(hours=int(hours or 0), minutes=int(minutes or 0)) * (-1 if sign == "-" else 1)
    return (moment - EPOCH - ahead).total_seconds() + float(second or 0)


def formatted_seconds(text: str, pattern: str, zone: tzinfo = UTC) -> float | None:
    """The moment under one of R's strptime formats, or None. A time alone counts from midnight."""
    pattern = re.sub(r"%OS\d?", "%S.%f" if re.search(r":\d\d\.\d", text) else "%S", pattern)
    pattern = re.sub("%.", lambda code: _R_CODES.get(code[0], code[0]), pattern)
    if not re.search("%[Yy]", pattern):
        text, pattern = f"1970|{text}", f"%Y|{pattern}"
    try:
        moment = datetime.strptime(text, pattern)
    except (ValueError, re.error):
        return None
    return (moment.replace(tzinfo=moment.tzinfo or zone) - EPOCH).total_seconds()


def _elapsed(text: str) -> float | None:
    found = _ELAPSED.fullmatch(text)
    return 3600 * int(found[1]) + 60 * int(found[2]) + float(found[3]) if found else None
