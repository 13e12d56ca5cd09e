"""The errors, where `from envpin.errors import ...` finds them."""

from envpin.util.errors import EnvpinError, InputError, OutsideError

__all__ = ["EnvpinError", "InputError", "OutsideError"]
