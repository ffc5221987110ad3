from django import template

from modes.queries import read_mode

register = template.Library()
register.simple_tag(read_mode)
