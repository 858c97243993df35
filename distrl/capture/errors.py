class CaptureError(Exception):
    """Replaying the recorded update would not give the result of running it eagerly."""
