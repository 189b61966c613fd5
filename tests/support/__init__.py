"""What the tests share: helpers, programs to debug, and stored files."""
