"""What runs on a watched machine. It never imports Django, so a joined node and the helper stay small."""
