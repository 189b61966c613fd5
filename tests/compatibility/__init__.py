"""What release 0.1.0 made public must keep working. README.md has the rules."""
