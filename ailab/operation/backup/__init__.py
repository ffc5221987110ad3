"""A backup is a ZIP file: `manifest.json`, each table's rows as JSONL, and the operator's files.

The manifest names the migrations that the rows were written under, so a later release can build those very
tables, in either database, fill them, and migrate from there.
"""

FORMAT = 1
MANIFEST = "manifest.json"
OPERATOR_FILES = ("secret_key", "link.pem", "ailab.env", "policy", "personas")
