"""Saves the files that snippets make, for `--out`."""

import os
from collections.abc import Mapping
from pathlib import Path

from legionpy._base.errors import ConfigError
from legionpy._base.files import File, content_of, file_of, place_in, size_text, unused_name
from legionpy._cli.terminal import note, one_line


class OutFolder:
    """A model chooses the names, so none replaces a file that this command didn't save."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._names: dict[str, str] = {}  # what each was saved as
        self.saved: dict[str, str] = {}  # where each is, by its own name
        try:
            if folder:  # now, not after the work is done
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"Can't keep files in {folder}: {error.strerror}.") from None

    def save(self, files: Mapping[str, File]) -> bool:
        """False if one of them could not be saved."""
        folder, is_whole = self._folder, True
        if folder is None:
            if files:
                note(f"  Not saved: {one_line(', '.join(files), 200)}. Give --out FOLDER.")
            return True
        for name, file in files.items():
            try:
                path = file_of(self._name_for(folder, name), content_of(file)).save(f"{folder}/")
            except (OSError, ConfigError) as error:
                note(f"  Can't save {name}: {getattr(error, 'strerror', None) or error}")
                is_whole = False
                continue
            self.saved[name] = str(path)
            note(f"  Saved {path} ({size_text(file.size)})")
        return is_whole

    def _name_for(self, folder: Path, name: str) -> str:
        if name not in self._names:
            self._names[name] = unused_name(name, lambda n: os.path.lexists(place_in(folder, n)))
        return self._names[name]
