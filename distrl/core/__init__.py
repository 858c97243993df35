"""Data that every part shares: spaces, chunks, snapshots and their encoding."""
