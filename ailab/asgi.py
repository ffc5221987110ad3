import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ailab.settings")
django.setup(set_prefix=False)

# These need the apps loaded.
from ailab.core.process.logs import identified
from ailab.core.web.asgi import limit_body, with_background
from ailab.core.web.handler import Handler
from governance.link.port import with_link_port
from incidents.api.pushes import abridging_logs

application = with_link_port(with_background(identified(abridging_logs(limit_body(Handler())))))
