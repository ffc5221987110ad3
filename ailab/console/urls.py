from django.urls import path

from ailab.console.views import checks, commands, diagnosis, home, incidents, knowledge, memory, nodes

app_name = "ops"
urlpatterns = [
    path("ops", home.home, name="home"),
    path("ops/standing/<int:pk>/revoke", home.revoke, name="revoke"),
    path("ops/toy/break", home.break_toy, {"pk": None}, name="break_toy"),
    path("ops/ask", diagnosis.conversation, name="ask"),
    path("ops/ask/send", diagnosis.ask, {"pk": None}, name="send"),
    path("ops/ask/<int:pk>", diagnosis.conversation, name="conversation"),
    path("ops/ask/<int:pk>/send", diagnosis.ask, name="send_more"),
    path("ops/commands", commands.commands, name="commands"),
    path("ops/memory", memory.memory, name="memory"),
    path("ops/memory/feedback", knowledge.feedback, {"pk": None}, name="memory_feedback"),
    path("ops/memory/notes", knowledge.remember, {"pk": None}, name="remember"),
    path("ops/memory/notes/<int:pk>", knowledge.decide, name="decide_note"),
    path("ops/checks", checks.checks, name="checks"),
    path("ops/checks/add", checks.check, name="add_check"),
    path("ops/checks/<int:pk>", checks.check, name="check"),
    path("ops/checks/<int:pk>/delete", checks.delete, name="delete_check"),
    path("ops/nodes", nodes.overview, name="nodes"),
    path("ops/nodes/invite", nodes.invite, {"pk": None}, name="invite_node"),
    path("ops/nodes/<str:pk>/remove", nodes.remove, name="remove_node"),
    path("ops/nodes/<str:pk>/reads", nodes.let_diagnosis_read, name="node_reads"),
    path("ops/incidents/open", incidents.open_by_hand, {"pk": None}, name="open"),
    path("ops/incidents", incidents.incidents, name="incidents"),
    path("ops/incidents/<str:pk>", incidents.incident, name="incident"),
    path("ops/incidents/<str:pk>/diagnose", diagnosis.diagnose, name="diagnose"),
    path("ops/incidents/<str:pk>/stop", diagnosis.stop, name="stop_diagnosis"),
    path("ops/incidents/<str:pk>/note", incidents.note, name="note"),
    path("ops/incidents/<str:pk>/approve", incidents.approve, name="approve"),
    path("ops/incidents/<str:pk>/repair", incidents.repair, name="repair"),
    path("ops/incidents/<str:pk>/feedback", incidents.feedback, name="feedback"),
    path("ops/incidents/<str:pk>/again", incidents.again, name="again"),
    path("ops/incidents/<str:pk>/reads", incidents.allow_reads, name="reads"),
]
