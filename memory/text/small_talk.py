"""Recognises a message that is only a greeting, thanks or an acknowledgement."""

import re

from ailab.core.text.cleaning import fold

WORDS = """
    hello hi hey howdy greetings good morning afternoon evening night day there everyone again bye goodbye see
    later soon tomorrow take care thanks thank thx ty cheers you your u very much so a lot many million for the
    help all that this it its s is was sounds looks seems great perfect awesome excellent nice cool fine ok okay
    alright right sure yes yeah yep no nope got understood noted makes sense i me to appreciate appreciated
    really amazing wonderful brilliant how are doing today have well done job work works worked will do please
    and mate friend man welcome problem worries agreed exactly helpful super meet hope been going
    hola buenas buenos buen dia dias tardes noches saludos adios hasta luego manana pronto chao nos vemos que
    tal como estas esta va todo todos a de nada gracias muchas muchisimas mil por tu su la el ayuda muy bien
    vale perfecto genial estupendo excelente fenomenal entendido acuerdo claro si listo dale eso es era asi y
    te lo agradezco amable eres un una crack amigo me parece sirve sirvio ha servido funciona funciono ya hecho
    recibido anotado trabajo favor verdad venga bueno hoy nuevo abrazo saludo correcto exacto tiene sentido
"""
# One of these must be there, or "no funciona hoy" would pass for small talk.
CORE = """
    hello hi hey howdy greetings morning afternoon evening night bye goodbye later thanks thank thx ty cheers
    great perfect awesome excellent nice cool ok okay alright sure yes yeah yep got understood noted sense good
    appreciate appreciated amazing wonderful brilliant welcome worries agreed exactly helpful you done care
    hola buenas buenos buen saludos adios hasta chao vemos tal estas gracias vale perfecto genial estupendo
    excelente fenomenal entendido acuerdo claro listo dale agradezco amable crack recibido anotado bien
    correcto exacto sentido abrazo saludo
"""
COMPLAINT = re.compile(r"\b(?:no|nada) (?:me )?(?:funcion|sirv|va\b|esta\b|ha\b|work)|(?<!no )problem")


def squeeze(word: str) -> str:
    """ "holaaa" and "hola" are one word."""
    return re.sub(r"(.)\1+", r"\1", word)


KNOWN, TELLING = ({squeeze(word) for word in text.split()} for text in (WORDS + CORE, CORE))


def is_small_talk(text: str) -> bool:
    words = {squeeze(word) for word in re.findall(r"[^\W_]+", fold(text))}
    return not words or (words <= KNOWN and bool(words & TELLING) and not COMPLAINT.search(fold(text)))
