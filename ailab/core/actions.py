"""Writes to users and tokens. Their callers are the server's terminal and the admin's model permissions."""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.db import OperationalError
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.http import urlsafe_base64_encode

from ailab.core.account_audit import acting_as
from ailab.core.audit import SYSTEM, Event, audit, audited
from ailab.core.errors import Conflict, Invalid
from ailab.core.models import AuditEntry, ExecutionProfile, Token, User
from ailab.core.roles import Role
from ailab.core.text.cleaning import digest

LAST_USE_PRECISION = timedelta(minutes=1)


@dataclass(frozen=True)
class FirstCredentials:
    username: str
    password: str
    agent_token: str


@audited()
def ensure_user(name: str, role: Role, *, actor: User | str, profile: str | None = None) -> User:
    """The user of that name, created if needed. An existing user's role is never changed in passing."""
    with acting_as(actor):
        user = User.objects.filter(username=name).first() or create_user(name, role)
        if role not in user.roles:
            raise Conflict(
                f"{name} exists with the role {', '.join(user.roles) or 'none'}, and a token has its "
                "user's roles. Choose another name, or change the roles in the admin."
            )
        if profile:
            user.profile = profile_named(profile)
            user.save()
    return user


def create_user(name: str, role: Role) -> User:
    user = User(username=name, is_staff=role.uses_admin)
    user.set_unusable_password()
    try:
        user.full_clean()
    except ValidationError as error:
        raise Invalid(f"{name!r} cannot be a user's name. {' '.join(error.messages)}") from error
    user.save()
    user.groups.add(Group.objects.get(name=role))
    return user


def profile_named(name: str) -> ExecutionProfile:
    profiles = {profile.name: profile for profile in ExecutionProfile.objects.all()}
    if name not in profiles:
        raise Invalid(f"There is no execution profile {name!r}. Choose from {', '.join(profiles)}.")
    return profiles[name]


@audited()
def create_token(
    user: User, *, actor: User | str, expires_at: datetime | None = None, nonce: str = ""
) -> tuple[Token, str]:
    """The new token and its secret, which is not stored. The same request with the same `nonce` gets the same token."""
    seed = salted_hmac(
        "token", f"{nonce or secrets.token_hex(32)} {user.pk} {expires_at}", algorithm="sha256"
    ).digest()
    secret = f"ailab_{urlsafe_base64_encode(seed)}"
    if made := Token.objects.filter(digest=digest(secret)).first():
        return made, secret
    token = user.tokens.create(prefix=secret[:12], digest=digest(secret), expires_at=expires_at)
    expiry = expires_at.timestamp() if expires_at else None
    audit(Event.TOKEN_CREATED, actor=actor, user=user.username, token=token.prefix, expires_at=expiry)
    return token, secret


@audited()
def revoke_token(token: Token, *, actor: User | str) -> None:
    if Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
        audit(Event.TOKEN_REVOKED, actor=actor, user=token.user.username, token=token.prefix)


def note_use(token: Token) -> None:
    """Coarse, so that a busy agent's reads do not each become a write."""
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > LAST_USE_PRECISION:
        token.last_used_at = now
        with suppress(OperationalError):  # With a full disk, reading must go on working.
            Token.objects.filter(pk=token.pk).update(last_used_at=now)


@audited()
def create_first_users() -> FirstCredentials | None:
    """Create the admin and an agent, unless this installation has had an admin before."""
    had_one = AuditEntry.objects.filter(event_type=Event.USER_CREATED, actor=SYSTEM).exists()
    if had_one or User.objects.filter(is_superuser=True).exists():
        return None
    admin = ensure_user(unused_name("admin"), Role.APPROVER, actor=SYSTEM)
    password = secrets.token_hex(10)
    admin.set_password(password)
    admin.is_superuser = True
    with acting_as(SYSTEM):
        admin.save()
    _, secret = create_token(ensure_user(unused_name("agent"), Role.AGENT, actor=SYSTEM), actor=SYSTEM)
    return FirstCredentials(admin.username, password, secret)


def unused_name(name: str) -> str:
    """A token made before the first start may have taken the name, and must not gain its powers."""
    return unused_name(f"{name}_") if User.objects.filter(username=name).exists() else name
