"""A restore must not let back in whom the installation that it replaces had shut out."""

import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from allauth.mfa.models import Authenticator
from django.contrib.auth.models import Group, Permission

from ailab.core.account_audit import acting_as
from ailab.core.actions import revoke_token
from ailab.core.audit import audited
from ailab.core.models import AuditEntry, JoinedNode, Token, User
from ailab.operation.backup import MANIFEST
from governance.link import membership


@dataclass(frozen=True)
class Replaced:
    """The backup that the restore made of it."""

    archive: zipfile.ZipFile
    # The last audit entry of the backup that is restored.
    restored_head: str

    @cached_property
    def _columns(self) -> dict[str, list[str]]:
        return dict(json.loads(self.archive.read(MANIFEST))["tables"])

    @cached_property
    def is_the_newer(self) -> bool:
        """Then what it lacks was taken away there. Otherwise it may just be older than that."""
        return any(entry["hash"] == self.restored_head for entry in self.rows(AuditEntry._meta.db_table))

    def rows(self, table: str) -> Iterator[dict[str, Any]]:
        if table in self._columns:
            with self.archive.open(f"tables/{table}.jsonl") as file:
                yield from (dict(zip(self._columns[table], json.loads(line), strict=True)) for line in file)

    def names(self, table: str, links: str, user: int, column: str) -> set[str]:
        """Of the groups or the permissions that a user had."""
        named = {row["id"]: row.get("codename", row["name"]) for row in self.rows(table)}
        return {named[row[column]] for row in self.rows(links) if row["user_id"] == user}


def keep_revocations(replaced: Replaced, *, actor: str) -> list[str]:
    """Returns a line for each. Another installation's users and tokens match none of these."""
    with audited(), acting_as(actor):
        return [*_tokens(replaced, actor), *_users(replaced), *_nodes(replaced, actor)]


def _tokens(replaced: Replaced, actor: str) -> Iterator[str]:
    later = {row["digest"]: row for row in replaced.rows(Token._meta.db_table)}
    for token in Token.objects.filter(revoked_at=None).select_related("user"):
        row = later.get(token.digest)
        if row["revoked_at"] if row else replaced.is_the_newer:
            revoke_token(token, actor=actor)
            yield f"The token {token} of {token.user} stays revoked."
        elif row and row["expires_at"]:
            Token.objects.filter(pk=token.pk).update(expires_at=row["expires_at"])


def _users(replaced: Replaced) -> Iterator[str]:
    # Not by name, since a user may have been renamed, or the name given to another.
    later = {(row["id"], row["date_joined"]): row for row in replaced.rows(User._meta.db_table)}
    for user in User.objects.filter(is_active=True):
        row = later.get((user.pk, user.date_joined.isoformat()))
        if not row["is_active"] if row else replaced.is_the_newer:
            user.is_active = False
            user.save()
            yield f"The user {user} stays deactivated."
        elif row and replaced.is_the_newer:
            yield from _limit(user, row, replaced)


def _limit(user: User, row: dict[str, Any], replaced: Replaced) -> Iterator[str]:
    groups = replaced.names(Group._meta.db_table, "core_user_groups", user.pk, "group_id")
    rights = replaced.names(Permission._meta.db_table, "core_user_user_permissions", user.pk, "permission_id")
    lost_groups, lost_rights = (
        user.groups.exclude(name__in=groups),
        user.user_permissions.exclude(codename__in=rights),
    )
    lost_flags = [name for name in ("is_superuser", "is_staff") if getattr(user, name) and not row[name]]
    if lost_groups or lost_rights or lost_flags:
        yield f"The user {user} does not get back the roles that were taken away."
    if user.password != row["password"]:
        yield f"The user {user} keeps the newer password."
    user.groups.remove(*lost_groups)
    user.user_permissions.remove(*lost_rights)
    vars(user).update(dict.fromkeys(lost_flags, False), password=row["password"])
    user.save()
    Authenticator.objects.filter(user=user).delete()
    factors = (each for each in replaced.rows(Authenticator._meta.db_table) if each["user_id"] == user.pk)
    Authenticator.objects.bulk_create(Authenticator(**each | {"id": None}) for each in factors)


def _nodes(replaced: Replaced, actor: str) -> Iterator[str]:
    later = {row["digest"] for row in replaced.rows(JoinedNode._meta.db_table)}
    for node in JoinedNode.objects.exclude(digest__in=later):
        if replaced.is_the_newer:
            membership.remove(node.name, actor=actor)
            yield f"The node {node} stays removed."


def live_credentials() -> Iterator[str]:
    yield "These work again, as they did then. Revoke any that you have revoked since:"
    for user in User.objects.filter(is_active=True).order_by("username"):
        roles = ", ".join([*(["admin"] if user.is_superuser else []), *user.roles]) or "no role"
        yield f"  user   {user} ({roles}){', with the password of that time' if user.has_usable_password() else ''}"
    yield from (
        f"  token  {each.pk}: {each} of {each.user}" for each in Token.objects.all() if each.state == "active"
    )
    yield from (f"  node   {node}" for node in JoinedNode.objects.all())
