def is_agreed() -> bool:
    """Asks at the terminal. Anything but a yes, in English or Spanish, is a no."""
    return input("Go ahead? [y/N] ").strip().lower() in ("y", "yes", "s", "si", "sí")
