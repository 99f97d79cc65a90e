"""Files as bytes, and bytes as text."""

from pathlib import Path

from bglm_cli.errors import InputError, Where, suggest


def require_file(path: Path, where: Where) -> None:
    """Refuse a path that is not a readable file, offering a neighbour with a similar name."""
    try:
        if path.is_file():
            path.open("rb").close()
            return
        if path.exists():
            raise InputError(f"'{path}' is not an ordinary file.", where, "Give the path of a file.")
        nearby = sorted(p.name for p in path.parent.iterdir() if p.is_file()) if path.parent.is_dir() else []
    except (OSError, ValueError) as error:
        raise InputError(f"'{path}' cannot be read: {getattr(error, 'strerror', error)}.", where) from None
    remedy = suggest(path.name, nearby) if nearby else "A path is relative to the file that names it."
    raise InputError(f"There is no file '{path}'.", where, remedy)


def decode(raw: bytes) -> tuple[str, str]:
    """The text and its encoding: that of a byte-order mark, or UTF-8, or Windows-1252."""
    if raw.isascii():  # spares most commands the import
        return raw.decode(), "utf-8"
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252", "iso-8859-1"])
    return decoded.unicode_markup or "", decoded.original_encoding or ""


def shown(path: Path) -> str:
    """A path as messages give it: relative to the working folder when it is inside."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
