"""The commands that talk to a running server over REST. Nothing here may load Django."""
