"""The conventions that every REST route shares."""
