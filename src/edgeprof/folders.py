"""Where edgeprof keeps its own files on the host."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from edgeprof import interrupts
from edgeprof.errors import DeviceError

IN_USE = ".in-use"  # The file that is locked while a process has its folder.
_TEMPORARY_PREFIX = "edgeprof-temporary-"


def cache_folder() -> Path:
    """Holds only what can be made or fetched again. `EDGEPROF_CACHE` moves it."""
    if chosen := os.environ.get("EDGEPROF_CACHE"):
        return Path(chosen)
    if sys.platform == "win32":
        base = Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local")
    elif sys.platform == "darwin":
        base = Path.home() / "Library" / "Caches"
    else:
        base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return base / "edgeprof"


@contextmanager
def claiming(folder: Path) -> Iterator[bool]:
    """Takes the folder for the block, and says whether it could. A claim dies with its process."""
    file = folder / IN_USE
    is_claimed = False
    try:
        with file.open("ab", buffering=0) as opened:
            if _lock(opened.fileno()):
                with suppress(FileNotFoundError):  # Its last holder may just have removed it.
                    is_claimed = os.path.samestat(os.fstat(opened.fileno()), file.stat())
            try:
                if is_claimed and not file.stat().st_size:
                    opened.write(b"\n")
                yield is_claimed
            finally:
                if is_claimed and sys.platform != "win32":
                    file.unlink(missing_ok=True)
    finally:
        if is_claimed and sys.platform == "win32":  # It removes no file that anyone has open.
            with suppress(OSError):
                file.unlink()


def _lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(descriptor, 0, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:  # Some network folders have no locks. There, the first to write has it.
        return not os.fstat(descriptor).st_size
    return True


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A new, empty folder. If edgeprof is killed, the next to need one removes it."""
    remove_abandoned_folders()
    with ExitStack() as stack:
        with interrupts.deferred():
            parent = Path(tempfile.mkdtemp(prefix=_TEMPORARY_PREFIX))
            stack.callback(shutil.rmtree, parent, ignore_errors=True)
            stack.enter_context(claiming(parent))
            # The claim goes last, so that a removal that is cut short is taken up again.
            stack.callback(shutil.rmtree, parent / "files", ignore_errors=True)
            (parent / "files").mkdir()
        yield parent / "files"


def remove_abandoned_folders() -> None:
    """Removes the temporary folders of this user's edgeprof processes that were killed outright."""
    for parent in Path(tempfile.gettempdir()).glob(f"{_TEMPORARY_PREFIX}*"):
        with suppress(OSError):
            is_ours = sys.platform == "win32" or parent.lstat().st_uid == os.getuid()
            # While that file is empty, its maker has yet to lock it.
            if is_ours and not parent.is_symlink() and (parent / IN_USE).stat().st_size:
                with claiming(parent) as is_abandoned:
                    if is_abandoned:
                        shutil.rmtree(parent / "files", ignore_errors=True)
                if is_abandoned:
                    parent.rmdir()


def native_helper(program: str, platform: str) -> Path:
    """A cross-compiled helper, such as `("sampler", "linux-aarch64")`."""
    path = Path(__file__).parent / "_native" / platform / program
    if not path.is_file():
        raise DeviceError(
            f"this installation has no {program} for {platform}",
            hint="if docs/reference/devices.md lists that platform, reinstall edgeprof with pip",
        )
    return path
