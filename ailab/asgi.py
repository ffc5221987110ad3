import os

from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ailab.settings")
django_application = get_asgi_application()

# These need the apps loaded.
from ailab.assistant import openai
from ailab.assistant.mcp.http import Endpoint
from ailab.core.asgi import Application, by_prefix, limit_body, with_followers
from ailab.core.requests import identified

mounted: dict[str, Application] = {"v1": openai.application, "mcp": Endpoint(django_application)}
application = with_followers(identified(limit_body(by_prefix(mounted, django_application))))
