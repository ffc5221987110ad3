import os

from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ailab.settings")
django_application = get_asgi_application()

# These need the apps loaded.
from ailab.assistant import openai
from ailab.core.asgi import by_prefix, limit_body, with_followers

application = with_followers(limit_body(by_prefix({"v1": openai.application}, django_application)))
