class Error(Exception):
    """The base of shapejit's errors. `field` names the field, operand or option at fault."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class InvalidProblem(Error, ValueError):
    """A line does not parse, or the problem is impossible."""


class UnsupportedProblem(Error, ValueError):
    """The target has no kernel for a valid problem."""


class UnsupportedType(UnsupportedProblem, TypeError):
    """The target has no kernel for the problem's types."""


class InvalidArgument(Error, ValueError):
    """An operand is missing, misaligned or wrongly packed, or a target or an option is bad."""


class TargetUnavailable(Error):
    """The GPU, its driver, NVRTC or the CPU's vector instructions are missing."""


class CacheMiss(Error):
    """A compiler was needed, and compiling is off. `line` and `target` say what to prewarm."""

    def __init__(self, message: str, field: str = "", line: str = "", target: str = "") -> None:
        super().__init__(message, field)
        self.line = line
        self.target = target
