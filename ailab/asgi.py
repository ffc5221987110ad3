import os

from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ailab.settings")
django_application = get_asgi_application()

from ailab.core.asgi import limit_body, with_followers  # noqa: E402  (needs the apps loaded)

application = with_followers(limit_body(django_application))
