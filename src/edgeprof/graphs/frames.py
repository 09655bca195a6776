"""The Python tracebacks that exporters leave on a model's nodes."""

import hashlib
import re
from typing import NamedTuple

# The line of code follows its place, unless the exporter could not read the file.
_FRAME = re.compile(
    r'File "([^"\n]+)", line (\d{1,9})\b(?:, in [^\n]*\n[ \t]*(?![ \t]|File ")([^\n]*))?'
)


class Frame(NamedTuple):
    file: str
    line: int
    code: str = ""

    @property
    def digest(self) -> str | None:
        """Lets an editor find the line after edits, with no code kept in the capture.

        Spaces and a comment do not count. `vscode/src/source/alignment.ts` computes the same.
        """
        code = "".join(self.code.partition("#")[0].split())
        return hashlib.sha256(code.encode(errors="replace")).hexdigest()[:8] if code else None


def frames_of(traceback: str) -> list[Frame]:
    """Outermost call first."""
    return [Frame(file, int(line), code) for file, line, code in _FRAME.findall(traceback)]
