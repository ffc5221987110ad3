"""Turns what setup has found on a machine into checks."""

from collections.abc import Iterable, Mapping

from django.core.exceptions import ValidationError

from ailab.core.audit import audited
from ailab.core.errors import Invalid
from ailab.core.nodes import LOCAL
from ailab.core.row_values import values_of
from incidents.models import Check
from incidents.watchdog.definitions import audit_change, fill


@audited()
def watch_discovered(found: Iterable[Mapping[str, str]], node: str, *, actor: str) -> None:
    """A check that the owner has already, by its name or by its target, is left as it is.

    One that was disabled with a removed node of that name is enabled again.
    """
    for each in found:
        name = each["name"] if node == LOCAL else f"{each['name']} on {node}"[-100:]
        same_target = Check.objects.filter(runs_on=node, kind=each["kind"], target=each["target"])
        if node != LOCAL and (check := same_target.filter(name=name, enabled=False).first()):
            before, check.enabled = values_of(check), True
        elif same_target.exists() or Check.objects.filter(name=name).exists():
            continue
        else:
            before, check = {}, Check()
            try:
                fill(check, {**each, "name": name, "node": node, "runs_on": node, "interval": 30})
            except ValidationError as error:
                raise Invalid(f"The check {name}: {' '.join(error.messages)}") from error
        check.save()
        audit_change("check", name, before, values_of(check), actor=actor)
