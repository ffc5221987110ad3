"""Released names that AI-LAB no longer uses."""

from incidents._similar import compare
from incidents.models import Incident
from incidents.watchdog.probes import Probed, _get

ALIKE = 0.85


def similar_incidents(incident: Incident, most: int = 4) -> list[Incident]:
    """Earlier ones of the same service: one for each fix, the likeliest first, and then those without one."""
    return [each.past for each in compare(incident).similar[:most]]


async def fetch(check: Probed, url: str, *, read: bool) -> bytes:
    return (await _get(check, url, read=read)).body
