import pytest

from tests.editor.workbench import package_extension
from tests.lab import lab_folder


@pytest.fixture(scope="session")
def packaged_extension(tmp_path_factory):
    """The `.vsix`, in the folder that it was built in."""
    lab_folder("editor")
    return package_extension(tmp_path_factory.mktemp("extension") / "vscode")
