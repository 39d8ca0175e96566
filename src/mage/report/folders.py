"""Write the report of one run, or of several together."""

from pathlib import Path

from mage.core.errors import InputError
from mage.report.page import write_report
from mage.runs.folder import CONFIG, REPORT, RunFolder, find_checkpoint, is_checkpoint


def _run_at(path: Path) -> RunFolder:
    if str(path) == "latest":
        return RunFolder(find_checkpoint("latest").path.parents[1])
    if is_checkpoint(path):
        raise InputError(f"{path} is a checkpoint. Give its run folder, {path.resolve().parents[1]}.")
    if not RunFolder(path).exists:
        inside = next((f" Did you mean {config.parent}?" for config in sorted(path.glob(f"*/{CONFIG}"))), "")
        raise InputError(f"{path} is not a run folder: it has no {CONFIG}.{inside}")
    return RunFolder(path)


def report(runs: list[Path], out: Path | None) -> Path:
    """Return the page's path: by default in a single run's folder, and for several, in the working folder."""
    distinct = {path.expanduser().resolve(): path.expanduser() for path in runs}
    folders = [_run_at(path) for path in distinct.values()]
    path = out.expanduser() if out else folders[0].path / REPORT if len(folders) == 1 else Path(REPORT)
    if path.is_dir() or (path.exists() and path.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"{path} exists and is not a page. Give --out a file name such as {REPORT}.")
    write_report(folders, path)
    return path


def write_own_report(folder: RunFolder) -> None:
    write_report([folder], folder.path / REPORT)
