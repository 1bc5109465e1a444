"""Where a backbone's weights come from: the Hugging Face hub, or a user's file."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from huggingface_hub import (
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)

from phylon.errors import InfrastructureError, InputError, first_line, unknown
from phylon.utils.logs import log

FILE = "model.safetensors"  # no other format is ever fetched, since loading a pickle runs code
TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class Weights:
    name: str  # timm's, with its tag
    sha256: str
    revision: str | None = None  # on the hub
    file: Path | None = None
    megabytes: int = 0

    @property
    def repository(self) -> str:
        return f"timm/{self.name}"

    @property
    def entry(self) -> str:
        """As the setting `backbones` names these very weights."""
        if self.file:
            return f"{self.name}@{self.sha256}={self.file}"
        return self.name if self in DEFAULTS.values() else f"{self.name}@{self.revision}"


# From the cheapest. All are under the Apache License 2.0.
DEFAULTS = {
    each.name: each
    for each in (
        Weights(
            "mobilenetv3_large_100.ra_in1k",
            "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
            "96f46a1c52932f27492dff66c72378eb99b443a7",
            megabytes=22,
        ),
        Weights(
            "vit_small_patch14_dinov2.lvd142m",
            "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
            "4610ca143709d58a633b6397a74412c2c3842454",
            megabytes=88,
        ),
        Weights(
            "convnext_tiny.fb_in22k",
            "2b40f8d53b566a8c08c0c75f93ff5ac6fa33bd213afb27ee40766af7ffe5943b",
            "342f2588bb2ea79d793d0712c9be16ec6ae0149a",
            megabytes=178,
        ),
    )
}


def chosen(entries: Sequence[str]) -> list[Weights]:
    """Those that the setting `backbones` names. A default one is downloaded only when needed."""
    if not entries:
        if not (found := available()):
            raise InputError(
                "The pretrained weights are not on this machine, and the Hugging Face hub cannot "
                "be reached. Connect to it, set `backbones` to a file, or use --family cnn."
            )
        return found
    if len(entries) == 1 and not Path(entries[0].partition("=")[2]).is_file():
        entries = entries[0].strip("[]").split(",")
    found = [_named(entry.strip(" '\"")) for entry in entries]
    if len({each.name for each in found}) < len(found):
        raise InputError("Bad setting 'backbones': expected each model once, found one twice.")
    return found


@cache
def available() -> list[Weights]:
    """The default backbones or, if the hub cannot be reached, those that were downloaded before."""
    every = list(DEFAULTS.values())
    if missing := [each for each in every if not _downloaded(each.repository, each.revision)]:
        try:
            _metadata(missing[0].repository, missing[0].revision)
        except InfrastructureError as error:
            kept = [each for each in every if each not in missing]
            instead = f"Only {' and '.join(each.name for each in kept)} can be used."
            log.warning("%s %s", error, instead if kept else "No pretrained network can be used.")
            return kept
    return every


def path_of(weights: Weights) -> Path:
    """Of a file that has the right hash."""
    path = weights.file or _download(weights.repository, weights.revision, weights.megabytes)
    if _sha256(path) != weights.sha256:
        advice = "Put it back as it was" if weights.file else "Delete it, to download it again"
        raise InfrastructureError(f"{path} is not the expected file for {weights.name}. {advice}.")
    return path


def _named(entry: str) -> Weights:
    import timm  # late: it takes seconds, and choosing a family does not need it

    asked, _, file = entry.partition("=")
    asked, _, revision = asked.strip().partition("@")
    if not timm.is_model(asked):
        raise unknown("timm model in backbones:", asked, timm.list_models(), listing=False)
    try:
        about = timm.get_pretrained_cfg(asked)
    except RuntimeError:
        tags = timm.list_pretrained(f"{asked.partition('.')[0]}.*")
        raise unknown("timm model in backbones:", asked, tags) from None
    name = ".".join(filter(None, [about.architecture, about.tag])) if about else asked
    if file:
        path = Path(file.strip()).expanduser().resolve()
        if path.suffix != ".safetensors" or not path.is_file():
            raise InputError(f"{path}: expected a .safetensors file with the weights of {name}.")
        found = Weights(name, _sha256(path), file=path)
        if revision not in ("", found.sha256):  # a run records the hash in place of a revision
            raise InputError(
                f"{path} has changed since the run began. Put it back as it was, or start a new "
                "run that sets `backbones`."
            )
        return found
    if name in DEFAULTS and revision in ("", DEFAULTS[name].revision):
        return DEFAULTS[name]
    if not about or about.hf_hub_id != f"timm/{name}":
        raise InputError(
            f"timm publishes no weights for {name}. Give your own, as in {name}=file.safetensors."
        )
    megabytes = 0
    if not (path_before := _downloaded(about.hf_hub_id, revision or None)):
        revision, megabytes = _metadata(about.hf_hub_id, revision or None)
        log.info("The licence of %s is %s.", name, about.license or "on its page on the hub")
    path = path_before or _download(about.hf_hub_id, revision, megabytes)
    return Weights(name, _sha256(path), path.parent.name)  # the hub's cache names it by revision


def _downloaded(repository: str, revision: str | None) -> Path | None:
    found = try_to_load_from_cache(repository, FILE, revision=revision)
    return Path(found) if isinstance(found, str) else None


def _metadata(repository: str, revision: str | None) -> tuple[str, int]:
    """Its revision and its megabytes."""
    url = hf_hub_url(repository, FILE, revision=revision)
    try:
        found = get_hf_file_metadata(url, token=False, timeout=TIMEOUT_SECONDS)
    except Exception as error:  # the HTTP library's errors change with the hub's version
        raise _unreachable(repository, error) from None
    return str(found.commit_hash), round((found.size or 0) / 1e6)


def _download(repository: str, revision: str | None, megabytes: int) -> Path:
    if path := _downloaded(repository, revision):
        return path
    log.info("Downloading %s, %d MB, from the Hugging Face hub.", repository, megabytes)
    try:
        return Path(hf_hub_download(repository, FILE, revision=revision, token=False))
    except Exception as error:
        raise _unreachable(repository, error) from None


def _unreachable(repository: str, error: Exception) -> InfrastructureError:
    return InfrastructureError(
        f"Cannot get {repository} from the Hugging Face hub: {first_line(error)}."
    )


def _sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InfrastructureError(f"Cannot read {path}: {error.strerror}.") from None
