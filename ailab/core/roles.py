"""The four roles, as Django groups, and the check that every action makes."""

from enum import StrEnum
from typing import Any

from django.apps import AppConfig
from django.contrib.auth import models as auth
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.management import create_permissions
from django.db.models import Q

from ailab.core.audit import SYSTEM, Event, audit
from ailab.core.errors import Forbidden
from ailab.core.models import AuditHead, ExecutionProfile, User
from ailab.core.permissions import Permission
from ailab.core.text.phrases import Phrase, joined


class Role(StrEnum):
    VIEWER = "viewer"
    AGENT = "agent"
    REPORTER = "reporter"
    APPROVER = "approver"

    @property
    def uses_admin(self) -> bool:
        return self in (Role.VIEWER, Role.APPROVER)


VIEWER = {Permission.READ_MODE, Permission.READ_COMMANDS, Permission.READ_AUDIT, Permission.READ_MEMORY}
AGENT = {Permission.READ_MODE, Permission.PROPOSE, Permission.READ_MEMORY, Permission.CHAT}
REPORTER = {Permission.REPORT}
APPROVER = (
    VIEWER | AGENT | {Permission.DECIDE, Permission.SWITCH_MODE, Permission.RESOLVE, Permission.READ_TRACES}
)
GRANTS = {Role.VIEWER: VIEWER, Role.AGENT: AGENT, Role.REPORTER: REPORTER, Role.APPROVER: APPROVER}

# Whatever else an agent is given, it never gets authority, nor a way to grant itself some.
AGENT_CEILING = {permission.label for permission in AGENT | VIEWER | REPORTER}

PROFILES = [
    {"name": "sandbox", "max_timeout": 300},
    {"name": "pilot", "max_timeout": 120},
    {"name": "production", "allow_shell": False, "allow_write": False},
]


# To approve or to switch mode. Trying either without the permission is audited.
AUTHORITY = {Permission.DECIDE, Permission.APPROVE_OWN, Permission.SWITCH_MODE}
_SEPARATE = Phrase("That takes a separate permission.")


class RoleBackend(ModelBackend):
    def get_all_permissions(self, user_obj: Any, obj: Any = None) -> set[str]:
        if not hasattr(user_obj, "_role_perm_cache"):
            user_obj._role_perm_cache = self.permissions_of(user_obj) if user_obj.is_active else set()
        return set() if obj else set(user_obj._role_perm_cache)

    def permissions_of(self, user: User) -> set[str]:
        held = auth.Permission.objects.order_by()
        if not user.is_superuser:
            held = held.filter(Q(group__user=user) | Q(user=user))
        granted = {f"{app}.{name}" for app, name in held.values_list("content_type__app_label", "codename")}
        return granted & AGENT_CEILING if granted - AGENT_CEILING and user.is_agent else granted


class _Denied(Forbidden):
    def __init__(self, actor: User, permission: Permission) -> None:
        roles = [role for role, granted in GRANTS.items() if permission in granted]
        fix = Phrase("That takes the role {}.", " or ".join(roles)) if roles else _SEPARATE
        super().__init__(joined(Phrase("{} may not {}.", actor, permission.value), fix))
        self.actor, self.permission = actor, permission


def require(actor: User, permission: Permission) -> None:
    if not actor.may(permission):
        raise _Denied(actor, permission)


def audit_denial(error: Exception, route: str) -> None:
    """For whatever turns an error into an answer, since the action's own transaction has been rolled back."""
    if isinstance(error, _Denied) and error.permission in AUTHORITY:
        audit(Event.ACCESS_DENIED, actor=error.actor, route=route, needed=error.permission.codename)


def require_unless_system(actor: User | str, permission: Permission) -> None:
    """For what AI-LAB also does by itself, as `SYSTEM`."""
    if isinstance(actor, User):
        require(actor, permission)
    elif actor != SYSTEM:
        raise Forbidden(f"{actor} is not a user, and may not {permission}.")


def install(app_config: AppConfig, **kwargs: Any) -> None:
    """After migrating, add the rows that the product relies on. An operator's edits are kept."""
    create_permissions(app_config, verbosity=0)
    AuditHead.objects.get_or_create(pk=1)
    # In bulk, which sends no signal: these are the installation's start, not changes to audit.
    if not ExecutionProfile.objects.exists():
        ExecutionProfile.objects.bulk_create(ExecutionProfile(**fields) for fields in PROFILES)
    auth.Group.objects.bulk_create((auth.Group(name=role) for role in Role), ignore_conflicts=True)
    ours = auth.Permission.objects.filter(content_type__app_label="core")
    link = auth.Group.permissions.through
    link.objects.bulk_create(
        (
            link(group=group, permission=permission)
            for group in auth.Group.objects.filter(name__in=Role)
            for permission in ours.filter(codename__in=[p.codename for p in GRANTS[Role(group.name)]])
        ),
        ignore_conflicts=True,
    )
