"""Safetensors files with a format version and a checksum: models and training checkpoints."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from pointcarlo.io.atomic import replacing


class Contents(NamedTuple):
    text: str
    tensors: dict[str, Tensor]
    version: int
    checksum: str


@dataclass(frozen=True)
class ChecksummedFormat:
    """A kind of file that holds tensors, and one text under the metadata key `text_key`."""

    noun: str
    version_key: str
    version: int
    text_key: str

    def write(self, path: Path, text: str, tensors: Mapping[str, Tensor]) -> None:
        stored = unshared(tensors)
        metadata = {
            self.version_key: str(self.version),
            self.text_key: text,
            "sha256": _digest(text, stored),
        }
        with replacing(path) as temporary:
            temporary.write_bytes(safetensors.torch.save(stored, metadata))

    def read(self, path: Path) -> Contents:
        try:
            with safetensors.safe_open(path, framework="pt") as opened:
                metadata = opened.metadata() or {}
                self._check_version(path, metadata.get(self.version_key, ""))
                # The tensors are copied, so that the file can be replaced.
                tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise ValueError(
                f"{path}: it is damaged, or is not a {self.noun} file ({error})"
            ) from error
        text = metadata.get(self.text_key, "")
        if metadata.get("sha256") != _digest(text, tensors):
            raise ValueError(
                f"{path}: the {self.noun} file is damaged (its checksum does not match)"
            )
        return Contents(text, tensors, int(metadata[self.version_key]), metadata["sha256"])

    def _check_version(self, path: Path, version: str) -> None:
        if not version.isdecimal():
            raise ValueError(f"{path}: it is a safetensors file, but not a pointcarlo {self.noun}")
        if int(version) > self.version:
            raise ValueError(
                f"{path}: it has {self.noun} format {version}, and this version reads only "
                f"formats up to {self.version}; upgrade pointcarlo"
            )


def unshared(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies the tensors, since safetensors refuses tied weights."""
    return {
        name: t.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, t in tensors.items()
    }


def _digest(text: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
