"""as.Date(), as.POSIXct() and difftime(), and how dates meet in arithmetic and comparisons."""

from dataclasses import replace
from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from bglm_cli.data.calls import Arguments, Function
from bglm_cli.data.levels import used_levels
from bglm_cli.data.times import DAY, Times, TimeUnit, formatted_seconds, iso_seconds, parse_iso
from bglm_cli.data.vectors import Vector, to_factor
from bglm_cli.errors import suggest

_SECONDS_IN = {"secs": 1, "mins": 60, "hours": 3600, "days": DAY, "weeks": 7 * DAY}


def as_times(vector: Vector) -> Vector:
    """A factor whose levels are all dates such as 2024-03-01, as numbers. Anything else is left as it is."""
    times = parse_iso(vector.levels) if vector.kind == "factor" and vector.levels else None
    if times is None:
        return vector
    return Vector("number", np.asarray(np.append(times.values, np.nan)[vector.data]), unit=times.unit)


def in_one_unit(*vectors: Vector) -> list[Vector]:
    """Dates become times where they meet times."""
    if {vector.unit for vector in vectors} >= {"days", "seconds"}:
        return [_counted_in(vector, "seconds") for vector in vectors]
    return list(vectors)


def _counted_in(vector: Vector, unit: TimeUnit) -> Vector:
    """A plain number is taken to be in this unit already, as R takes it."""
    return replace(vector, data=Times(vector.data, vector.unit or unit).counted_in(unit).values, unit=unit)


def _word(arguments: Arguments, name: str) -> str:
    word = arguments.vector(name)
    if word.kind != "factor" or word.data.ndim:
        raise arguments.error(f"'{name}' must be one text in quotes")
    return word.levels[int(word.data)]


def _zone(arguments: Arguments) -> tzinfo:
    try:
        return (
            ZoneInfo(name)
            if "tz" in arguments and (name := _word(arguments, "tz")) not in ("", "UTC")
            else UTC
        )
    except (KeyError, ValueError, OSError):
        raise arguments.error("the time zone is not known", 'Write it as in tz = "Europe/Paris".') from None


def _moments(arguments: Arguments, unit: TimeUnit, zone: tzinfo) -> Vector:
    x = arguments.vector()
    if x.kind == "number" and (x.unit or "format" not in arguments):
        origin = iso_seconds(_word(arguments, "origin")) if "origin" in arguments and not x.unit else 0.0
        if origin is None:
            raise arguments.error("'origin' must be a date", 'Write it as in origin = "1899-12-30".')
        moments = _counted_in(x, unit)
        return replace(moments, data=moments.data + (origin / DAY if unit == "days" else origin))
    x, pattern = to_factor(x), _word(arguments, "format") if "format" in arguments else None
    seconds = {}
    for level in used_levels(x.data, x.levels):
        written = level[:10] if unit == "days" and not pattern and iso_seconds(level[:10]) else level
        seconds[level] = formatted_seconds(level, pattern, zone) if pattern else iso_seconds(written, zone)
        if seconds[level] is None:  # R would make these rows missing, and so drop them unnoticed
            remedy = 'Give a format that fits every value, as in format = "%d/%m/%Y".'
            raise arguments.error(
                f"'{level}' is not a date or time of the form {pattern or '2024-03-01'}", remedy
            )
    values = np.array([*(seconds.get(level, np.nan) for level in x.levels), np.nan])[x.data]
    return _counted_in(Vector("number", np.asarray(values), unit="seconds"), unit)


def _as_date(arguments: Arguments) -> Vector:
    days = _moments(arguments, "days", UTC)
    return replace(days, data=np.asarray(np.floor(days.data)))


def _difftime(arguments: Arguments) -> Vector:
    later, earlier = in_one_unit(arguments.numeric("time1"), arguments.numeric("time2"))
    unit = later.unit or earlier.unit
    if unit is None:
        raise arguments.error("neither side is a date or a time", "Subtract plain numbers with a minus sign.")
    if "units" not in arguments and unit == "seconds":
        raise arguments.error("R would choose the unit by the values", 'Add one, as in units = "hours".')
    written = _word(arguments, "units") if "units" in arguments else "days"
    size = next((size for name, size in _SECONDS_IN.items() if written and name.startswith(written)), None)
    if size is None:
        raise arguments.error(f"there is no unit '{written}'", suggest(written, _SECONDS_IN))
    return Vector("number", np.asarray((later.data - earlier.data) * (DAY if unit == "days" else 1) / size))


TIME_FUNCTIONS = {
    "as.Date": Function(("x", "format", "*", "origin"), _as_date),
    "as.POSIXct": Function(
        ("x", "tz", "format", "*", "origin"),
        lambda arguments: _moments(arguments, "seconds", _zone(arguments)),
    ),
    "difftime": Function(("time1", "time2", "*", "units"), _difftime, required=2),
}
