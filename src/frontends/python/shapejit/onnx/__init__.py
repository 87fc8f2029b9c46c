"""Runs ONNX models with shapejit, as an execution provider of ONNX Runtime."""

from ._session import library_path, report, session

__all__ = ["library_path", "report", "session"]


def main() -> None:
    """What `python -m shapejit.onnx` runs."""
    from .__main__ import main as run

    run()
