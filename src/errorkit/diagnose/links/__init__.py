"""The heuristics. Each is a pure function from the events of a job to links, and none sees another's result."""

from . import lineage, reactions, stops, survival

HEURISTICS = (*reactions.HEURISTICS, *survival.HEURISTICS, *stops.HEURISTICS, *lineage.HEURISTICS)
