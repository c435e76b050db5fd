"""Images' files by their digests. One that lies on disk is read only when asked for, by whichever process asks."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from kiteray.errors import InputError
from kiteray.keys import digest
from kiteray.store.location import naming_a_full_disk


class Span(NamedTuple):
    """The place of an image's bytes in a file on the driver's machine."""

    path: str
    start: int
    size: int

    def read(self) -> bytes:
        with Path(self.path).open("rb") as file:
            file.seek(self.start)
            return file.read(self.size)


def append(path: str, data: bytes) -> Span:
    """Add an image's bytes to a file that has no other writer."""
    with naming_a_full_disk(Path(path).parent), Path(path).open("ab") as file:
        start = file.tell()
        file.write(data)
    return Span(path, start, len(data))


class ImageFiles(Mapping[str, bytes]):
    """Maps digests to bytes. Selecting from it, joining it and sending it read nothing."""

    def __init__(self, contents: Mapping[str, bytes | Span]) -> None:
        self._contents: Mapping[str, bytes | Span] = (
            contents._contents if isinstance(contents, ImageFiles) else contents
        )

    def __getitem__(self, image: str) -> bytes:
        content = self._contents[image]
        if not isinstance(content, Span):
            return content
        advice = "restore it and repeat the command, which goes on from here"
        try:
            data = content.read()
        except OSError as error:
            raise InputError(f"{content.path} can no longer be read ({error.strerror}); {advice}") from error
        if digest(data) != image:
            raise InputError(f"{content.path} changed while it was in use; {advice}")
        return data

    def __contains__(self, image: object) -> bool:
        return image in self._contents

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents)

    def __len__(self) -> int:
        return len(self._contents)

    @classmethod
    def in_folder(cls, folder: Path, images: Iterable[str]) -> "ImageFiles":
        """Refer to files that are named by their digests."""
        return cls({image: Span(str(folder / image), 0, (folder / image).stat().st_size) for image in images})

    @classmethod
    def joined(cls, parts: Iterable[Mapping[str, bytes]]) -> "ImageFiles":
        return cls({image: content for part in parts for image, content in cls(part)._contents.items()})

    def only(self, images: Iterable[str]) -> "ImageFiles":
        return ImageFiles({image: self._contents[image] for image in images})

    @property
    def is_on_disk(self) -> bool:
        return any(isinstance(content, Span) for content in self._contents.values())

    @property
    def nbytes(self) -> int:
        return sum(content.size if isinstance(content, Span) else len(content) for content in self._contents.values())
