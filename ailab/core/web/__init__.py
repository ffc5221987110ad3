"""How requests reach Django: in turns, on a few threads. Waiting for a reply or a command takes none."""
