"""Go's time layouts, which show how the moment `Mon Jan 2 15:04:05 MST 2006` would be written."""

import re
from datetime import UTC, datetime, timedelta, timezone

from muster_common.templates.errors import FunctionError, LimitExceeded
from muster_common.templates.limits import tick

MAX_LAYOUT_SIZE = 1000  # For reading, where the layout is compiled.

MONTHS = (
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
)
WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")

_ELEMENT = re.compile(
    r"(January|Jan(?![a-z])|Monday|Mon(?![a-z])|MST|2006|002|0[1-6]|15|__2|_2(?!006)|[1-5]|PM|pm"
    r"|[-Z]07(?::00:00|0000|:00|00)?|[.,](?:0++|9++)(?![0-9]))"
)
# Each number's field, its format when written, and its pattern when read.
_NUMBERS = {
    "2006": ("year", "04", "[0-9]{4}"),
    "06": ("short_year", "02", "[0-9]{2}"),
    "01": ("month", "02", "[0-9]{2}"),
    "1": ("month", "", "[0-9]{1,2}"),
    "02": ("day", "02", "[0-9]{2}"),
    "_2": ("day", "2", " ?[0-9]{1,2}"),
    "2": ("day", "", "[0-9]{1,2}"),
    "002": ("year_day", "03", "[0-9]{3}"),
    "__2": ("year_day", "3", " {0,2}[0-9]{1,3}"),
    "15": ("hour", "02", "[0-9]{1,2}"),
    "03": ("clock_hour", "02", "0[0-9]|1[0-2]"),
    "3": ("clock_hour", "", "0[0-9]|1[0-2]|[0-9](?![0-9])"),
    "04": ("minute", "02", "[0-9]{2}"),
    "4": ("minute", "", "[0-9]{1,2}"),
    "05": ("second", "02", "[0-9]{2}"),
    "5": ("second", "", "[0-9]{1,2}"),
}
_WORDS = {
    "January": ("month_name", f"(?ai:{'|'.join(MONTHS)})"),
    "Jan": ("month_name", f"(?ai:{'|'.join(month[:3] for month in MONTHS)})"),
    "Monday": ("weekday", f"(?ai:{'|'.join(WEEKDAYS)})"),
    "Mon": ("weekday", f"(?ai:{'|'.join(day[:3] for day in WEEKDAYS)})"),
    "PM": ("half", "AM|PM"),
    "pm": ("half", "am|pm"),
    "MST": ("zone", "UTC|[A-Z]{3,4}T|[A-Z]{3}|[+-][0-9]{2}"),
}
_FRACTION = re.compile("[.,][0-9]+")
_MISMATCH = "the text does not match the layout"


def write(layout: str, moment: datetime, nanosecond: int) -> str:
    return _ELEMENT.sub(lambda element: _write_element(element[0], moment, nanosecond), layout)


def _write_element(element: str, moment: datetime, nanosecond: int) -> str:
    tick()
    if element in _NUMBERS:
        name, form, _ = _NUMBERS[element]
        derived = {
            "short_year": moment.year % 100,
            "year_day": moment.timetuple().tm_yday,
            "clock_hour": moment.hour % 12 or 12,
        }
        return format(derived[name] if name in derived else getattr(moment, name), form)
    if element[0] in ".,":
        fraction = element[0] + f"{nanosecond:09}"[: len(element) - 1]
        return fraction if element[1] == "0" else fraction.rstrip("0").removesuffix(element[0])
    if element[0] in "-Z":
        return _write_offset(element, moment)
    month, weekday = MONTHS[moment.month - 1], WEEKDAYS[moment.isoweekday() % 7]
    half = "PM" if moment.hour >= 12 else "AM"
    zone = moment.tzname() or _write_offset("-0700", moment)
    words = {"January": month, "Jan": month[:3], "Monday": weekday, "Mon": weekday[:3], "PM": half, "pm": half.lower()}
    return words.get(element, zone)


def _write_offset(element: str, moment: datetime) -> str:
    offset = int((moment.utcoffset() or timedelta()).total_seconds())
    if offset == 0 and element[0] == "Z":
        return "Z"
    parts = [f"{part:02}" for part in (abs(offset) // 3600, abs(offset) // 60 % 60, abs(offset) % 60)]
    shown = parts[: len(element.replace(":", "")) // 2]
    return ("-" if offset < 0 else "+") + (":" if ":" in element else "").join(shown)


def read(layout: str, text: str) -> tuple[datetime, int]:
    """Return the moment to the second, and its nanoseconds. Without a zone it is in UTC."""
    if len(layout) > MAX_LAYOUT_SIZE:
        raise LimitExceeded(f"a date layout is longer than {MAX_LAYOUT_SIZE:,} characters; shorten it")
    fields = _read_fields(layout, text)
    try:
        return _assemble(fields), int(fields.get("fraction", "")[1:10].ljust(9, "0"))
    except (ValueError, OverflowError):
        raise FunctionError("a part of the date is out of range") from None


def _read_fields(layout: str, text: str) -> dict[str, str]:
    pieces = _ELEMENT.split(layout)
    fields, position = {}, 0
    for index, piece in enumerate(pieces):
        tick()
        name, pattern = _pattern(piece) if index % 2 else ("literal", " +".join(map(re.escape, re.split(" +", piece))))
        match = re.compile(pattern).match(text, position)
        if match is None:
            raise FunctionError(_MISMATCH)
        fields[name], position = match[0], match.end()
        # Seconds may have a fraction that the layout does not show.
        shows_fraction = "".join(pieces[index + 2 : index + 3]).startswith((".", ","))
        if name == "second" and not shows_fraction and (fraction := _FRACTION.match(text, position)):
            fields["fraction"], position = fraction[0], fraction.end()
    if position < len(text):
        raise FunctionError(_MISMATCH)
    return fields


def _pattern(element: str) -> tuple[str, str]:
    if element in _NUMBERS:
        name, _, pattern = _NUMBERS[element]
        return name, pattern
    if element in _WORDS:
        return _WORDS[element]
    if element[0] in ".,":
        return "fraction", f"[.,][0-9]{{{len(element) - 1}}}" if element[1] == "0" else f"(?:{_FRACTION.pattern})?"
    return "offset", ("Z|" if element[0] == "Z" else "") + "[+-]" + re.sub("[0-9]", "[0-9]", element[1:])


def _assemble(fields: dict[str, str]) -> datetime:
    year = int(fields.get("year", 1))
    if "short_year" in fields:
        year = 1969 + (int(fields["short_year"]) - 69) % 100
    month = int(fields.get("month", 1))
    if "month_name" in fields:
        month = [name[:3] for name in MONTHS].index(fields["month_name"][:3].title()) + 1
    hour = int(fields.get("hour", fields.get("clock_hour", 0)))
    if "half" in fields and hour <= 12:
        hour = hour % 12 + (12 if fields["half"].upper() == "PM" else 0)
    day, minute, second = int(fields.get("day", 1)), int(fields.get("minute", 0)), int(fields.get("second", 0))
    moment = datetime(year, month, day, hour, minute, second, tzinfo=_zone(fields))
    if "year_day" in fields:
        moment = moment.replace(month=1, day=1) + timedelta(days=int(fields["year_day"]) - 1)
        if moment.year != year:
            raise ValueError("day of year")
    return moment


def _zone(fields: dict[str, str]) -> timezone:
    """As in Go, an abbreviation alone is only a label: it says nothing about the offset."""
    written = fields.get("offset", "Z")
    parts = map(int, re.findall("[0-9]{2}", written))
    seconds = sum(part * unit for part, unit in zip(parts, (3600, 60, 1), strict=False))
    if not seconds and "zone" not in fields:
        return UTC
    return timezone(timedelta(seconds=-seconds if written[0] == "-" else seconds), fields.get("zone", ""))
