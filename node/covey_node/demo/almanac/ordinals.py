"""Days of the month in English."""


def ordinal(day: int) -> str:
    return f"{day}th" if 11 <= day % 100 <= 13 else str(day) + {1: "st", 2: "nd", 3: "rd"}.get(day % 10, "th")
