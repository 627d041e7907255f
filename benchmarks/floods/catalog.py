"""The floods, in the order in which they run."""

from benchmarks.floods import doors, laptop, parsing

FLOODS = {flood.name: flood for module in (laptop, doors, parsing) for flood in module.FLOODS}
