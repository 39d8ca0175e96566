"""Write a starter environment and its recipes."""

from pathlib import Path

from mage.core.errors import InputError

SCAFFOLD = Path(__file__).parent / "scaffold"
FILES = ("haggle.py", "haggle.yaml", "haggle-pretrained.yaml")


def init(folder: Path) -> list[Path]:
    """Copy the starter files into `folder`, and return their paths. If one exists, nothing is written."""
    paths = [folder.expanduser() / name for name in FILES]
    try:
        if taken := next((path for path in paths if path.exists() or path.is_symlink()), None):
            raise InputError(f"{taken} already exists, and is never overwritten. Choose another folder.")
        folder.expanduser().mkdir(parents=True, exist_ok=True)
        for path in paths:
            with path.open("xb") as file:
                file.write((SCAFFOLD / path.name).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write into {folder}: {error.strerror}. Choose another folder.") from None
    return paths
