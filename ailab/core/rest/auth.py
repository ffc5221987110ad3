from typing import cast

from rest_framework.authentication import BaseAuthentication, get_authorization_header
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from ailab.core.actions import note_use
from ailab.core.errors import Unauthenticated
from ailab.core.models import JoinedNode, Token, User
from ailab.core.permissions import Permission
from ailab.core.roles import require
from ailab.core.text.cleaning import digest


def bearer(header: str) -> str | None:
    scheme, _, secret = header.partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


def find_token(secret: str) -> Token:
    if token := Token.objects.select_related("user").filter(digest=digest(secret)).first():
        return token
    raise Unauthenticated("This token is not known. `ailab token create` makes a new one.")


def joined_node(header: str) -> JoinedNode:
    """A node's credential is no token, so it opens no route but the link's."""
    if node := JoinedNode.objects.filter(digest=digest(bearer(header) or "")).first():
        return node
    raise Unauthenticated("The server does not know this node. If it was removed, invite it and join again.")


def accept(token: Token) -> User:
    if token.state == "deactivated":
        raise Unauthenticated("This token's user is deactivated. An admin can activate it again.")
    if token.state != "active":
        raise Unauthenticated(f"This token is {token.state}. `ailab token create` makes a new one.")
    note_use(token)
    return token.user


def token_holder(header: str) -> User:
    """For a request that has not reached a REST view."""
    if not (secret := bearer(header)):
        raise Unauthenticated("Send the header `Authorization: Bearer TOKEN`.", code="not_authenticated")
    return accept(find_token(secret))


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Token] | None:
        if (secret := bearer(get_authorization_header(request).decode("latin-1"))) is None:
            return None
        try:
            return accept(token := find_token(secret)), token
        except Unauthenticated as error:
            raise AuthenticationFailed(str(error)) from error

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class HasPermission(BasePermission):
    """Admits a user who has one of the view's `needs`. A view that states none admits nobody."""

    def has_permission(self, request: Request, view: object) -> bool:
        needs: list[Permission] = getattr(view, "needs", [])
        if not (needs and request.user.is_authenticated):
            return False
        if not any(map(caller(request).may, needs)):
            require(caller(request), needs[0])
        return True


def caller(request: Request) -> User:
    return cast(User, request.user)
