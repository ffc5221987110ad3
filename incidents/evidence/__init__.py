"""An incident's log lines, and which of them tell its cause."""
