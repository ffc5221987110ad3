from incidents.models.checks import Check, Maintenance, Tick
from incidents.models.episodes import Alias, Ending, Event, Incident, Outage, Severity
from incidents.models.history import CognitiveRecord, RoutingRecord

__all__ = [
    "Alias",
    "Check",
    "CognitiveRecord",
    "Ending",
    "Event",
    "Incident",
    "Maintenance",
    "Outage",
    "RoutingRecord",
    "Severity",
    "Tick",
]
