"""The two kinds of failure that users are told about without a traceback of ours."""


class InputError(ValueError):
    """A setting, file or argument is wrong. The command line exits with 2."""


class RunError(RuntimeError):
    """Something failed while running, such as the user's environment. The command line exits with 1."""
