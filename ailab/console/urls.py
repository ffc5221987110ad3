from django.urls import path

from ailab.console.views import _checks, _diagnosis, _knowledge, _nodes, commands, home, incidents, memory

app_name = "ops"
urlpatterns = [
    path("ops", home.home, name="home"),
    path("ops/standing/<int:pk>/revoke", home.revoke, name="revoke"),
    path("ops/toy/break", home.break_toy, {"pk": None}, name="break_toy"),
    path("ops/ask", _diagnosis.conversation, name="ask"),
    path("ops/ask/send", _diagnosis.ask, {"pk": None}, name="send"),
    path("ops/ask/<int:pk>", _diagnosis.conversation, name="conversation"),
    path("ops/ask/<int:pk>/send", _diagnosis.ask, name="send_more"),
    path("ops/commands", commands.commands, name="commands"),
    path("ops/memory", memory.memory, name="memory"),
    path("ops/memory/feedback", _knowledge.feedback, {"pk": None}, name="memory_feedback"),
    path("ops/memory/notes", _knowledge.remember, {"pk": None}, name="remember"),
    path("ops/memory/notes/<int:pk>", _knowledge.decide, name="decide_note"),
    path("ops/checks", _checks.checks, name="checks"),
    path("ops/checks/add", _checks.check, name="add_check"),
    path("ops/checks/<int:pk>", _checks.check, name="check"),
    path("ops/checks/<int:pk>/delete", _checks.delete, name="delete_check"),
    path("ops/nodes", _nodes.overview, name="nodes"),
    path("ops/nodes/invite", _nodes.invite, {"pk": None}, name="invite_node"),
    path("ops/nodes/<str:pk>/remove", _nodes.remove, name="remove_node"),
    path("ops/nodes/<str:pk>/reads", _nodes.let_diagnosis_read, name="node_reads"),
    path("ops/incidents/open", incidents.open_by_hand, {"pk": None}, name="open"),
    path("ops/incidents", incidents.incidents, name="incidents"),
    path("ops/incidents/<str:pk>", incidents.incident, name="incident"),
    path("ops/incidents/<str:pk>/diagnose", _diagnosis.diagnose, name="diagnose"),
    path("ops/incidents/<str:pk>/stop", _diagnosis.stop, name="stop_diagnosis"),
    path("ops/incidents/<str:pk>/note", incidents.note, name="note"),
    path("ops/incidents/<str:pk>/approve", incidents.approve, name="approve"),
    path("ops/incidents/<str:pk>/repair", incidents.repair, name="repair"),
    path("ops/incidents/<str:pk>/feedback", incidents.feedback, name="feedback"),
    path("ops/incidents/<str:pk>/again", incidents.again, name="again"),
    path("ops/incidents/<str:pk>/reads", incidents.allow_reads, name="reads"),
]
