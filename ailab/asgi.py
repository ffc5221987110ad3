import os

from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ailab.settings")
django_application = get_asgi_application()

# These need the apps loaded.
from ailab.assistant import openai
from ailab.assistant.mcp.http import Endpoint
from ailab.core.asgi import by_prefix, limit_body, with_followers

mounted = {"v1": openai.application, "mcp": Endpoint(django_application)}
application = with_followers(limit_body(by_prefix(mounted, django_application)))
