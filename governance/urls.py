from django.urls import path

from governance import api
from governance.repairs._api import ProposeRepair, Repairs

urlpatterns = [
    path("commands/check", api.Check.as_view()),
    path("commands/propose", api.Propose.as_view()),
    path("commands/approve", api.Approve.as_view()),
    path("commands/reject", api.Reject.as_view()),
    path("commands/cancel", api.Cancel.as_view()),
    path("commands/edit", api.Edit.as_view()),
    path("commands/standing", api.Standing.as_view()),
    path("commands/standing/revoke", api.RevokeStanding.as_view()),
    path("commands/policy", api.Policy.as_view()),
    path("commands/pending", api.Pending.as_view()),
    path("commands/history", api.History.as_view()),
    path("commands/<str:id>", api.Detail.as_view()),
    path("repairs", Repairs.as_view()),
    path("repairs/propose", ProposeRepair.as_view()),
]
