"""Each console page with 100,000 proposals and events, beside 10,000. Both come at 100 a day."""

import sys
from datetime import timedelta
from functools import partial

from ailab.core.text.cleaning import digest
from benchmarks.harness import medians, report, scratch, set_up_django
from benchmarks.incidents import add_history

SMALL, LARGE, A_DAY = 10_000, 100_000, 100
STATUSES = ["executed"] * 7 + ["failed", "rejected", "refused"]


def add_proposals(first: int, last: int) -> None:
    from django.db import transaction
    from django.utils import timezone

    from governance.models import Proposal, Revision, Run

    now, numbers = timezone.now(), range(first, last)
    with transaction.atomic():
        Proposal.objects.bulk_create(
            Proposal(
                id=str(n),
                revision_id=n + 1,
                status="pending" if n < 5 else STATUSES[n % 10],
                node="local",
                created_at=now - timedelta(days=n / A_DAY),
            )
            for n in numbers
        )
        Revision.objects.bulk_create(
            Revision(
                id=n + 1,
                proposal_id=str(n),
                command=f"echo {n % 50}",
                command_digest=digest(f"echo {n % 50}"),
                assessed_risk="low",
            )
            for n in numbers
        )
        Run.objects.bulk_create(
            Run(proposal_id=str(n), exit_code=0, output="a line\n" * 20) for n in numbers if n >= 5
        )


def main() -> bool:
    with scratch() as folder:
        set_up_django(folder)
        from django.db import connection
        from django.test import Client

        from ailab.core.actions import ensure_user
        from ailab.core.audit import SYSTEM
        from ailab.core.roles import Role
        from ailab.core.storage.database import migrate
        from memory.actions import remember
        from memory.models import Gist
        from memory.values import Item

        migrate()
        client = Client(headers={"Host": "localhost"})
        client.force_login(
            ensure_user("ada", Role.APPROVER, actor="benchmark"), "ailab.core.roles.RoleBackend"
        )
        pages = [
            "/ops",
            "/ops/commands",
            "/ops/commands?status=failed",
            "/ops/incidents",
            "/ops/incidents/1990",
            "/ops/memory",
            "/admin/governance/proposal/1/change/",
        ]

        for first, last in ((0, SMALL), (SMALL, LARGE)):
            add_proposals(first, last)
            add_history(last - first, first_day=last / A_DAY, last_day=first / A_DAY)
            for start in range(first, last, 1000):  # Each proposal is a memory too.
                remember(
                    "incidents",
                    [Item(str(n), f"echo {n % 50}") for n in range(start, start + 1000)],
                    actor=SYSTEM,
                )
            Gist.objects.update(pending_since=None)
            connection.cursor().execute("VACUUM INTO %s", [str(folder / str(last))])

        def visit(page: str, size: int, _: int) -> None:
            """On a new connection, as each real request is."""
            connection.close()
            connection.settings_dict["NAME"] = folder / str(size)
            assert client.get(page).status_code == 200

        met = []
        for page in pages:
            small, large = medians(
                {str(size): partial(visit, page, size) for size in (SMALL, LARGE)}, rounds=25
            ).values()
            met.append(
                report(
                    f"{page}, 100,000 / 10,000", large / small, 2, f"{large:.0f} ms against {small:.0f} ms"
                )
            )
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
