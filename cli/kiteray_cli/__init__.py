"""The `kiteray` command: one thin module for each subcommand."""
