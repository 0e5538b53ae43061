"""The files that a campaign derives from its runs: results, comparisons and the report.

`campaign-outputs.json` lists the hashes of those that were written. No other file is replaced or deleted.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import pyarrow
import pyarrow.parquet

from skerry.coordinator.campaign.store import CampaignStore, read_stored_file
from skerry.coordinator.storage.checksums import append_checksum
from skerry.coordinator.storage.directory import create_directory
from skerry.engine.errors import SkerryError
from skerry.engine.file_format import FileFormat, write_atomically

RESULTS_NAME, COMPARISONS_NAME, REPORT_NAME = "results.parquet", "comparisons.csv", "report.html"
_REPORT_ASSET = re.compile(
    r"tables/(medians-[a-z]+|tests-\d+|ranks|quartiles|costs)\.(csv|md|tex)"
    r"|figures/(curves|boxes)-\d+-[a-z0-9-]*\.pdf"
)
_INDEX = FileFormat("outputs", 1, dict[str, list[str]])


class CampaignOutputs:
    """Files are named by their POSIX path relative to the output directory."""

    def __init__(self, store: CampaignStore) -> None:
        self._store, self._directory = store, store.path
        self._index_path = store.path / "campaign-outputs.json"

    def check_conflicts(self, include_report: bool, input_paths: Iterable[Path] = ()) -> None:
        """Raise SkerryError if publishing would replace a user's file, or change one of `input_paths`."""
        self._store.require_replaceable(_INDEX, self._index_path)
        owned = self._find_owned_files()
        for input_path in input_paths:
            if any(input_path.samefile(self._directory / name) for name in owned):
                raise SkerryError(
                    f"the input {input_path} is an output of the campaign in {self._directory}, and would "
                    "be replaced; copy it, or set --out to another directory"
                )
        names = [RESULTS_NAME, COMPARISONS_NAME, *([REPORT_NAME] if include_report else [])]
        self._require_absent(name for name in names if name not in owned)

    def save_index(self, new_files: Mapping[str, bytes] | None = None) -> dict[str, str]:
        """Record the campaign's present files and `new_files`, and return the hashes of the present ones.

        Both versions of a file are listed, so that it is recognized wherever the process is killed.
        """
        owned = self._find_owned_files()
        index = {name: {digest} for name, digest in owned.items()}
        for name, content in (new_files or {}).items():
            index.setdefault(name, set()).add(hashlib.sha256(content).hexdigest())
        encoded = _INDEX.encode_value({name: sorted(index[name]) for name in sorted(index)})
        write_atomically(self._index_path, append_checksum(encoded))
        return owned

    def replace_files(self, files: Mapping[str, bytes]) -> None:
        """Write `files`, and delete the campaign's other outputs, which may describe other runs."""
        owned = self.save_index(files)
        self._require_absent(name for name in files if name not in owned)
        for name in owned.keys() - files.keys():
            (self._directory / name).unlink()
        for name, content in files.items():
            if owned.get(name) != hashlib.sha256(content).hexdigest():
                create_directory((self._directory / name).parent)
                write_atomically(self._directory / name, content)

    def _require_absent(self, names: Iterable[str]) -> None:
        for path in (self._directory / name for name in names):
            if path.exists(follow_symlinks=False):
                raise SkerryError(
                    f"cannot replace {path}: the campaign did not write it, or it has changed since; "
                    "move or delete it, or set --out to another directory"
                )

    def _list_existing_files(self) -> list[str]:
        """List the files that have the name of an output, whoever wrote them."""
        paths = (*self._directory.glob("tables/*"), *self._directory.glob("figures/*"))
        assets = filter(_REPORT_ASSET.fullmatch, (f"{path.parent.name}/{path.name}" for path in paths))
        names = (RESULTS_NAME, COMPARISONS_NAME, REPORT_NAME, *sorted(assets))
        return [name for name in names if (self._directory / name).is_file()]

    def _find_owned_files(self) -> dict[str, str]:
        """Return the hash of each existing file that the campaign wrote, by name."""
        index, names = read_stored_file(_INDEX, self._index_path), self._list_existing_files()
        if index is None:
            names = [name for name in names if self._store.is_campaign() and self._has_signature(name)]
            return {name: self._hash_file(name) for name in names}
        digests = {name: self._hash_file(name) for name in names if name in index}
        return {name: digest for name, digest in digests.items() if digest in index[name]}

    def _hash_file(self, name: str) -> str:
        with (self._directory / name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _has_signature(self, name: str) -> bool:
        """Recognize an output by its content. Releases up to 0.2.5 wrote no index."""
        with suppress(OSError, pyarrow.ArrowException):
            if name == RESULTS_NAME:
                columns = pyarrow.parquet.read_schema(self._directory / name).names
                return bool(columns[:4] == ["dataset", "method", "seed", "train_mae"] and "status" in columns)
            if name == COMPARISONS_NAME:
                return (self._directory / name).read_bytes().startswith(b"dataset,metric,method_a,method_b,")
            # The tables and figures were written together with the page.
            return (
                b"<code>results.parquet</code> has every run" in (self._directory / REPORT_NAME).read_bytes()
            )
        return False
