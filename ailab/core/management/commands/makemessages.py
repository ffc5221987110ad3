from typing import Any

from django.core.management.commands import makemessages


class Command(makemessages.Command):
    def process_locale_dir(self, *arguments: Any) -> None:
        """Also find the codes of phrases. xgettext takes one from each call, and a refusal has two."""
        usual = self.xgettext_options
        for keywords in ("Phrase Forecast refusal:2 Refusal:2 needs_shell:2", "Refusal:3 needs_shell:3"):
            self.xgettext_options = [*usual, *(f"-k{each}" for each in keywords.split())]
            super().process_locale_dir(*arguments)
        self.xgettext_options = usual
