"""Each console page with 100,000 proposals and events, beside 10,000. Both come at 100 a day."""

import sys
from datetime import timedelta

from benchmarks.harness import medians, report, scratch, set_up_django
from benchmarks.incidents import add_history

A_DAY = 100
STATUSES = ["executed"] * 7 + ["failed", "rejected", "refused"]


def add_proposals(first: int, last: int) -> None:
    from django.db import transaction
    from django.utils import timezone

    from ailab.core.audit import digest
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
        from django.test import Client

        from ailab.core.actions import ensure_user
        from ailab.core.database import migrate
        from memory.actions import remember
        from memory.values import Item

        migrate()
        client = Client(headers={"Host": "localhost"})
        client.force_login(ensure_user("ada", "approver", actor="benchmark"), "ailab.core.roles.RoleBackend")
        pages = [
            "/ops",
            "/ops/commands",
            "/ops/commands?status=failed",
            "/ops/incidents",
            "/ops/incidents/1990",
            "/ops/memory",
            "/admin/governance/proposal/1/change/",
        ]

        def visit(page: str) -> None:
            assert client.get(page).status_code == 200

        times = []
        for first, last in ((0, 10_000), (10_000, 100_000)):
            add_proposals(first, last)
            add_history(last - first, first_day=last / A_DAY, last_day=first / A_DAY)
            for start in range(first, last, 1000):  # Each proposal is a memory too.
                remember("incidents", [Item(str(n), f"echo {n % 50}") for n in range(start, start + 1000)])
            times.append(medians({page: lambda _, page=page: visit(page) for page in pages}, rounds=25))
    small, large = times
    met = [
        report(
            f"{page}, 100,000 / 10,000",
            large[page] / small[page],
            2,
            f"{large[page]:.0f} ms against {small[page]:.0f} ms",
        )
        for page in pages
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
