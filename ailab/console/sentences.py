"""Memory, the policy and the watchdog write English, for the API. A page translates what it recognises."""

import re

from django.utils.translation import gettext, gettext_noop

from ailab.core.pages.phrases import translate

SENTENCES = [
    gettext_noop("It only reads."),
    gettext_noop("It runs a script."),
    gettext_noop("It connects to a local port."),
    gettext_noop("It connects to a listed address."),
    gettext_noop("It reads a file that may hold secrets."),
    gettext_noop("It overwrites an existing file."),
    gettext_noop("It writes in the workspace."),
    gettext_noop("It scores under %s."),
    gettext_noop("It is a weak match."),
    gettext_noop("It is about %s, and the query is about another node."),
    gettext_noop("It is about %s, and the query is about another service."),
    gettext_noop("It does not say what to do, and another does."),
    gettext_noop("It is far behind the best match."),
    gettext_noop("The profile takes %s at most."),
    gettext_noop("The block has no room for it."),
    gettext_noop("The profile %s has no sources."),
    gettext_noop("The query is shorter than %s characters."),
    gettext_noop("The query is a greeting, thanks or an acknowledgement."),
    gettext_noop("The embedding model is still loading. The first start downloads it."),
    gettext_noop("Search by meaning is off, because AILAB_EMBEDDER is none."),
    gettext_noop("Its incident has ended."),
    gettext_noop("Diagnosis of %(incident)s, from the runbook “%(title)s”"),
    gettext_noop("Repair of %(incident)s, from the runbook “%(title)s”"),
    gettext_noop("Repair of %s"),
    gettext_noop("Evidence for %s"),
    gettext_noop("The diagnosis has ended."),
    gettext_noop("A newer diagnosis has replaced it."),
    gettext_noop("The approval for reads has ended."),
    gettext_noop("Diagnosis may not read on %s."),
    gettext_noop("Too many diagnoses have started in the last hour."),
    gettext_noop("The model ran out of time."),
    gettext_noop("The model found no cause."),
    gettext_noop("The model's answer did not follow the schema."),
    gettext_noop("The model quoted something that is not in the evidence."),
    gettext_noop("The model named a repair that this service does not have."),
    gettext_noop("The model used up its output limit before it had answered."),
    gettext_noop("No backend answered. %s"),
    gettext_noop("It changes the machine, through a repair."),
    gettext_noop("It only tries a repair's precondition."),
    gettext_noop("No worker is running on %s."),
    gettext_noop("%s has just rejected the same command."),
    gettext_noop("in maintenance"),
    gettext_noop("Connection refused"),
    gettext_noop("No answer within %s s"),
    gettext_noop("Answered in %s ms"),
    gettext_noop("Slow: answered in %s ms"),
    gettext_noop("Answered HTTP %s"),
    gettext_noop("The host name is not known"),
    gettext_noop("The answer does not contain “%s”"),
    gettext_noop("Redirected to %(place)s, which is not followed. The answer does not contain “%(text)s”"),
    gettext_noop("Redirected to %(place)s. The answer does not contain “%(text)s”"),
    gettext_noop("The model %s is not listed"),
    gettext_noop("The disk of %(folder)s has run out of inodes: %(share)s used"),
    gettext_noop("The disk of %(folder)s is running out of inodes: %(share)s used"),
    gettext_noop("Its certificate expires on %(time)s"),
    gettext_noop("Its certificate expired on %(time)s"),
    gettext_noop("The node %s has gone silent"),
    gettext_noop("The node %s answers again"),
    gettext_noop("Not probed: the node %s is away"),
    gettext_noop("The scheduled backup has worked again"),
    gettext_noop("The job reported a failure"),
    gettext_noop("The job reported a success"),
    gettext_noop("No push has come, and one was due at %(time)s"),
    gettext_noop("The disk of %(folder)s is full: %(share)s used"),
    gettext_noop("The disk of %(folder)s is nearly full: %(share)s used"),
    gettext_noop("The unit %(name)s is %(state)s"),
    gettext_noop("The container %(name)s is %(state)s"),
    gettext_noop("There is no unit %s"),
    gettext_noop("There is no container %s"),
    gettext_noop("Its state is not known: %s"),
    gettext_noop("Flapping: it keeps failing and recovering"),
]
LONGEST = 500


def pattern_of(sentence: str) -> re.Pattern[str]:
    """A check's name may come first."""
    blanks = re.sub(r"%\\\((\w+)\\\)s", r"(?P<\1>.+)", re.escape(sentence)).replace("%s", "(?P<only>.+)")
    return re.compile(rf"(?P<prefix>[^:]+: )??{blanks}")


PATTERNS = {sentence: pattern_of(sentence) for sentence in SENTENCES}


def explained(text: str) -> str:
    for sentence, pattern in PATTERNS.items() if len(text) <= LONGEST else ():
        if found := pattern.fullmatch(text):
            values = found.groupdict("")
            return values["prefix"] + gettext(sentence) % values.get("only", values)
    return translate(text)
