"""Reading the files that users name."""

from pathlib import Path

from muster_common import documents
from muster_common.errors import MusterError

STDIN = Path("-")
SUFFIXES = (".yaml", ".yml", ".json")
KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(documents.MAX_BYTES + 1)
    except OSError as error:
        raise MusterError(f"cannot read {path}: {error.strerror}; check the path") from None
