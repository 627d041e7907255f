"""The floods, in the order in which they run."""

from benchmarks.floods import doors, graph, laptop, parsing

FLOODS = {flood.name: flood for module in (laptop, graph, doors, parsing) for flood in module.FLOODS}
