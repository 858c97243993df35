"""The `distrl` command."""
