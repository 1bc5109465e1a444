"""Choosing the splits, so that no held-out image is one that a network has learned from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from phylon.errors import InputError
from phylon.interfaces.data_source import Seen
from phylon.utils.logs import log
from phylon_trainers.data.images import copies, legacy_reading, sampling
from phylon_trainers.data.images.copies import Signatures
from phylon_trainers.data.images.loading import Loaded
from phylon_trainers.data.images.pictures import some
from phylon_trainers.data.images.sampling import Limits, Rows

REPEATS, FEW_IMAGES, FEW_IN_A_CLASS = 4, 16, 3


@dataclass(frozen=True)
class Choice:
    """A given split's rows index its own images, and the others' rows the pool."""

    rows: Rows
    overlap: int = 0


def stored_signatures(content: bytes) -> Signatures:
    return np.frombuffer(content, copies.SIGNATURE)


def has_few_values(loaded: Loaded) -> bool:
    """Whether the data has so few possible images that new images will be copies too."""
    pool = loaded.pool
    _, different = np.unique(loaded.signatures["train"]["pixels"], return_index=True)
    if len(pool) < REPEATS * len(different):
        return False
    if len(different) <= FEW_IMAGES or len(different) < FEW_IN_A_CLASS * len(pool.classes):
        return True
    # Or there are more images than their pixels' values can be combined in different ways.
    values = np.asarray(pool.images[different]).reshape(len(different), -1).T
    ways = 1
    for pixel in {pixel.tobytes(): pixel for pixel in values}.values():
        ways *= len(np.unique(pixel))
        if ways > len(pool):
            return False
    return True


def parents_rows(loaded: Loaded, seen: Sequence[Seen]) -> Rows | None:
    """Phylon 0.1.0's split, if it gives the images that the parent run trained on."""
    if not seen:
        return None
    rows = legacy_reading.split(loaded.pool, loaded.fractions, loaded.settings.split_seed)
    own = loaded.signatures["train"]["pixels"][rows["train"]]
    is_same = np.array_equal(np.sort(own), np.sort(stored_signatures(seen[0].train)["pixels"]))
    return rows if is_same and all(rows.values()) else None


def given_rows(loaded: Loaded) -> Rows:
    seed = loaded.settings.split_seed
    return {
        split: sampling.interleaved(
            range(len(images)), images.labels.tolist(), sampling.shuffle_keys(images, seed)
        )
        for split, images in loaded.sets.items()
        if split != "train"
    }


def choose(loaded: Loaded, seen: Sequence[Seen], where: str) -> Choice:
    has_groups = loaded.pool.groups is not None
    parents = None if has_groups else parents_rows(loaded, seen)
    if parents is None and not has_groups and has_few_values(loaded):
        choice = Choice(_drawn_one_by_one(loaded) | given_rows(loaded))
    else:
        choice = _grouped(loaded, seen, parents)
    for split in reversed(loaded.fractions):
        if split in choice.rows:
            _check_drawn(loaded, split, choice.rows[split], where)
    return choice


def _drawn_one_by_one(loaded: Loaded) -> Rows:
    pool = loaded.pool
    log.warning(
        "These %s images are only %d different ones, so new images will be copies too. Copies "
        "are therefore split like any other images, and the scores apply only to these %d.",
        f"{len(pool):,}",
        *[len(np.unique(loaded.signatures["train"]["pixels"]))] * 2,
    )
    keys = sampling.shuffle_keys(pool, loaded.settings.split_seed, copies_apart=True)
    return sampling.draw(pool.labels.tolist(), keys, range(len(pool)), loaded.fractions, Limits())


def _grouped(loaded: Loaded, seen: Sequence[Seen], parents: Rows | None) -> Choice:
    groups, trained, validated = _groups(loaded, seen)
    learned, given = trained | validated, given_rows(loaded)
    overlap = sum(group in learned for own in groups.values() for group in own)
    if "test" in given:
        given["test"] = _unseen_test(given["test"], groups["test"], learned)
    _check_given(loaded, groups, given | {"train": list(range(len(loaded.pool)))})
    if shared := sum(group in trained for group in groups.get("valid", ())):
        log.warning(
            "An ancestor trained on %d of the given validation images, so the validation score "
            "will be too optimistic.",
            shared,
        )

    held_out = {groups[split][row] for split, rows in given.items() for row in rows}
    limits = Limits(learned | held_out, trained | held_out, validated)
    rows = _without_copies(parents, groups["train"], limits) if parents else {}
    if not rows or rows.get("valid") == []:
        rows = _drawn(loaded, groups["train"], limits, trained - held_out)
    rows |= given
    if rows.get("test") == [] and overlap:
        log.warning(
            "An ancestor has learned from every remaining image, so this run has no test split. "
            "Name new images with --test."
        )
        del rows["test"]
    return Choice(rows, overlap)


def _groups(
    loaded: Loaded, seen: Sequence[Seen]
) -> tuple[dict[str, list[int]], set[int], set[int]]:
    """Each given split's groups of copies, and the groups of ancestors' training and validation."""
    own = {"train": loaded.signatures["train"]} | loaded.signatures
    trained = stored_signatures(b"".join(each.train for each in seen))
    validated = stored_signatures(b"".join(each.valid for each in seen))
    parts = [*own.values(), trained, validated]
    groups = copies.groups_of(np.concatenate(parts), loaded.pool.labels)
    _report_copies(loaded, groups[: len(loaded.pool)].tolist())
    if loaded.pool.groups is not None:
        sets = [loaded.sets[split] for split in own]
        names = [np.full(len(each), "") if each.groups is None else each.groups for each in sets]
        groups = copies.joined(groups, np.concatenate(names))
    found = [each.tolist() for each in np.split(groups, np.cumsum([len(p) for p in parts[:-1]]))]
    return dict(zip(own, found[:-2], strict=True)), set(found[-2]), set(found[-1])


def _drawn(loaded: Loaded, groups: Sequence[int], limits: Limits, last_resort: set[int]) -> Rows:
    keys = sampling.shuffle_keys(loaded.pool, loaded.settings.split_seed)
    asked = (loaded.pool.labels.tolist(), keys, groups, loaded.fractions)
    rows = sampling.draw(*asked, limits)
    if rows.get("valid") == [] and last_resort.intersection(groups):
        log.warning(
            "The validation images have to be ones that an ancestor trained on, so the validation "
            "score will be too optimistic. Name new images with --valid."
        )
        return sampling.draw(*asked, replace(limits, not_valid=limits.not_valid - last_resort))
    return rows


def _without_copies(parents: Rows, groups: Sequence[int], limits: Limits) -> Rows:
    """Weights carry over only to an equal training split, so its held-out copies go unused."""
    rows, taken = {"train": parents["train"]}, {groups[row] for row in parents["train"]}
    for split, excluded in (("valid", limits.not_valid), ("test", limits.not_test)):
        if split in parents:
            taken |= excluded
            rows[split] = [row for row in parents[split] if groups[row] not in taken]
            taken |= {groups[row] for row in rows[split]}
    if unused := len(groups) - sum(map(len, rows.values())):
        log.warning(
            "Left out %d held-out image(s) of the first run: they are copies of images in another "
            "split, so its scores were too optimistic.",
            unused,
        )
    return rows


def _unseen_test(rows: Sequence[int], groups: Sequence[int], learned: set[int]) -> list[int]:
    unseen = [row for row in rows if groups[row] not in learned]
    if len(unseen) < len(rows):
        log.warning(
            "Left out %d of the %d given test images: an ancestor trained or validated on them.",
            len(rows) - len(unseen),
            len(rows),
        )
    return unseen


def _report_copies(loaded: Loaded, groups: Sequence[int]) -> None:
    pool = loaded.pool
    first_row: dict[int, int] = {}
    pairs = [(first_row.setdefault(group, row), row) for row, group in enumerate(groups)]
    if (count := len(groups) - len(first_row)) and loaded.fractions:
        log.info("%d image(s) are copies of others, and go into the same split as those.", count)
    if odd := [pair for pair in pairs if pool.labels[pair[0]] != pool.labels[pair[1]]]:
        names = (pool.names[row] for row in odd[0])
        message = "%d image(s) are copies of one in another class, such as %s and %s."
        log.warning(message, len(odd), *names)


def _check_given(loaded: Loaded, groups: Mapping[str, Sequence[int]], rows: Rows) -> None:
    """Real sets repeat a few images. Many exact repeats mean that one split was given twice."""
    exact = {
        split: set(loaded.signatures[split]["pixels"][own].tolist()) for split, own in rows.items()
    }
    alike = {split: {groups[split][row] for row in own} for split, own in rows.items()}
    for split, other in (("test", "train"), ("valid", "train"), ("test", "valid")):
        if split not in rows or other not in rows:
            continue
        is_repeated = 2 * len(exact[split] & exact[other]) > len(exact[split])
        kinds = exact if is_repeated else alike
        shared, total = len(kinds[split] & kinds[other]), len(kinds[split])
        found = f"{shared:,} of {total:,} different {split} images are also {other} images"
        if is_repeated:
            raise InputError(
                f"Expected splits with images of their own, but {found}. Give other data for one "
                "of them, or leave it out to have Phylon split it off."
            )
        if shared and loaded.pool.groups is not None:
            found = f"{shared:,} of {total:,} groups of {split} images also have {other} images"
        if shared:
            log.warning("%s, so the %s score will be too optimistic.", found, split)


def _check_drawn(loaded: Loaded, split: str, rows: Sequence[int], where: str) -> None:
    if not rows:
        raise InputError(
            f"{where}: too few images to split off a {split} set. Expected at least 3 "
            f"{'different images' if loaded.pool.groups is None else 'groups'} in a class."
        )
    present = set(loaded.pool.labels[rows].tolist())
    if absent := [name for label, name in enumerate(loaded.pool.classes) if label not in present]:
        log.warning("Too few images of %s for any to be in the %s set.", some(absent), split)
