"""What the admin and the /ops pages share: the site, base classes, forms' drafts and translations."""
