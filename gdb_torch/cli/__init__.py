"""The `gdb-torch` command. Each subcommand is a module with `configure` and `execute`."""
