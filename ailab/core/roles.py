"""The four roles, as Django groups, and the check that every action makes."""

from enum import StrEnum
from typing import Any

from django.apps import AppConfig
from django.contrib.auth import models as auth
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.management import create_permissions

from ailab.core.errors import Forbidden
from ailab.core.models import AuditHead, ExecutionProfile, User
from ailab.core.permissions import Permission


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


class RoleBackend(ModelBackend):
    def get_all_permissions(self, user_obj: Any, obj: Any = None) -> set[str]:
        if not hasattr(user_obj, "_role_perm_cache"):
            granted = super().get_all_permissions(user_obj)
            user_obj._role_perm_cache = granted & AGENT_CEILING if granted and user_obj.is_agent else granted
        return set() if obj else set(user_obj._role_perm_cache)


def require(actor: User, permission: Permission) -> None:
    if not actor.may(permission):
        roles = [role for role, granted in GRANTS.items() if permission in granted]
        fix = f"That takes the role {' or '.join(roles)}." if roles else "That takes a separate permission."
        raise Forbidden(f"{actor} may not {permission}. {fix}")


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
