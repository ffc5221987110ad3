from typing import Annotated

from pydantic import WrapValidator

from ailab.core.text.phrases import keeps_facts

# For a field that may hold a phrase. Pydantic would make that plain text.
Sentence = Annotated[str, WrapValidator(lambda text, validate: keeps_facts(validate)(text))]
