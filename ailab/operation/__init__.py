"""Keeping an installation: backups, imports, mirrors, retention and its own health. Each spans every app."""
