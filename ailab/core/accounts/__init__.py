"""Who may do what: permissions, roles, and the audit of every change to them."""
