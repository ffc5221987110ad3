from django import template
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext

from ailab.core.text.cleaning import reveal
from ailab.core.text.phrases import translate

register = template.Library()


@register.filter
def revealed(text: object) -> SafeString:
    """Escaped text in which control and invisible characters are spelled out and highlighted."""
    return mark_safe(
        "".join(
            format_html('<mark class="hidden-character">{}</mark>', piece) if hidden else escape(piece)
            for piece, hidden in reveal(str(text))
        )
    )


@register.filter
def translated(text: str) -> str:
    return translate(text, gettext)
