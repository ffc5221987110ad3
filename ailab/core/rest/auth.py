from typing import cast

from rest_framework.authentication import BaseAuthentication, get_authorization_header
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from ailab.core.actions import note_use
from ailab.core.audit import Event, audit, digest
from ailab.core.models import Token, User
from ailab.core.permissions import Permission
from ailab.core.roles import require

AUTHORITY = {Permission.DECIDE, Permission.SWITCH_MODE}


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Token] | None:
        scheme, _, secret = get_authorization_header(request).decode("latin-1").partition(" ")
        if scheme.lower() != "bearer":
            return None
        token = Token.objects.select_related("user").filter(digest=digest(secret.strip())).first()
        if token is None or token.state != "active":
            state = token.state if token else "not known"
            raise AuthenticationFailed(f"This token is {state}. `ailab token create` makes a new one.")
        if not token.user.is_active:
            raise AuthenticationFailed("This token's user is deactivated. An admin can activate it again.")
        note_use(token)
        return token.user, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class HasPermission(BasePermission):
    """Admits a user who has one of the view's `needs`. A view that states none admits nobody."""

    def has_permission(self, request: Request, view: object) -> bool:
        needs: list[Permission] = getattr(view, "needs", [])
        if not (needs and request.user.is_authenticated):
            return False
        if not any(map(caller(request).may, needs)):
            if needs[0] in AUTHORITY:
                audit(
                    Event.ACCESS_DENIED, actor=caller(request), route=request.path, needed=needs[0].codename
                )
            require(caller(request), needs[0])
        return True


def caller(request: Request) -> User:
    return cast(User, request.user)
