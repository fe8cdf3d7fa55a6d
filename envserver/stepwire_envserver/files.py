"""Reads the small text files that describe an environment."""

from pathlib import Path

from stepwire_protocol.errors import UsageError, printable


def read_text(path: Path, max_bytes: int) -> str:
    name = printable(str(path))
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise UsageError(f"{name} is over the limit of {max_bytes:,} bytes. Is it the right file?")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{name} is not UTF-8 text. Save it again with that encoding.") from error
