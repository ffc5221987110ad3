"""Released names that AI-LAB no longer uses."""

import codecs
from collections.abc import Callable
from typing import ClassVar, TypeVar

SERVESTATIC_USE_FINDERS, SERVESTATIC_USE_MANIFEST = True, False

ROLES_AND_PERMISSIONS = """
    SELECT held.role, kind.app_label, permission.codename
    FROM (
        SELECT role.name AS role, granted.permission_id
        FROM core_user_groups member
        JOIN auth_group role ON role.id = member.group_id
        LEFT JOIN auth_group_permissions granted ON granted.group_id = role.id
        WHERE member.user_id = %s
        UNION ALL SELECT NULL, permission_id FROM core_user_user_permissions WHERE user_id = %s
    ) held
    LEFT JOIN auth_permission permission ON permission.id = held.permission_id
    LEFT JOIN django_content_type kind ON kind.id = permission.content_type_id
"""

MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


Value = TypeVar("Value")

LONGEST_KEPT = 0


class Settled:
    """A cache between requests. Nothing is cached now, and whatever takes one as `settled` ignores it."""

    latest: ClassVar["Settled | None"] = None

    def __init__(self, head: str = "") -> None:
        self.head = head

    @classmethod
    def now(cls) -> "Settled":
        return cls()

    def get(self, name: str, read: Callable[[], Value]) -> Value:
        return read()
