"""A robot on a platform fetches a coin. Units are m and rad."""
