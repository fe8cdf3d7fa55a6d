"""Logs of steps: writing them, and reading ours and other people's. Only reading and Parquet need DuckDB."""

from stepwire.logs.recorder import Recorder

__all__ = ["Recorder"]
