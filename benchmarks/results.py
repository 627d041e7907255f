"""What was measured, as it is kept in a JSON file. Tables, verdicts and the chart are made from this alone."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.sizes import Sizes


@dataclass(frozen=True)
class Reading:
    """One figure of one round. In a table the subject is the row, and the measure the column."""

    subject: str
    measure: str
    value: float


@dataclass(frozen=True)
class Run:
    """One run of one section."""

    readings: list[Reading]
    sizes: Sizes
    conditions: str
    took_s: float
    # CPU that the rest of the machine used meanwhile, which says how far to trust the readings.
    other_cores: float

    @property
    def subjects(self) -> list[str]:
        return list(dict.fromkeys(reading.subject for reading in self.readings))

    @property
    def measures(self) -> list[str]:
        return list(dict.fromkeys(reading.measure for reading in self.readings))

    def values(self, subject: str, measure: str) -> list[float]:
        """In the order of the rounds."""
        return [r.value for r in self.readings if (r.subject, r.measure) == (subject, measure)]


# By the name of the section.
Results = dict[str, Run]
_FORMAT = TypeAdapter(Results)


def read(file: Path) -> Results:
    return _FORMAT.validate_json(file.read_bytes()) if file.exists() else {}


def write(file: Path, results: Results) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f"{file.name}.new")
    draft.write_bytes(_FORMAT.dump_json(results, indent=1))
    draft.replace(file)
