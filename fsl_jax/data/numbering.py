"""Classes that a source only numbers: whether one number means one class in every split."""

import re
from collections import Counter
from collections.abc import Collection
from functools import partial

from fsl_jax.data.store import Store
from fsl_jax.errors import UserError, how_to_set, look_up

NUMBERED = re.compile(r"(train|val|test) class (.+)")


def with_numbering(store: Store, numbering: str) -> Store:
    names = settled_names(store.classes, numbering)
    return store.relabelled([names[store.classes[label]] for label in store.labels]) if names else store


def settled_names(classes: Collection[str], numbering: str) -> dict[str, str]:
    """A new name for each class, if they need any.

    `numbering` is `shared` by the splits, `separate` in each, or `auto` if the numbers themselves must tell.
    """
    look_up(dict.fromkeys(["auto", "shared", "separate"]), numbering, "numbering")
    numbers = {name: match[2] for name in sorted(classes) if (match := NUMBERED.fullmatch(name))}
    if not numbers or numbering == "separate":
        return {}
    how_to_say = partial(how_to_set, "numbering")
    if len(numbers) < len(classes):
        raise UserError(
            "Some of the files name their classes and others only number them, so a class may be in two splits "
            f"unnoticed. Name the classes in all or in none. If no class is in two, add {how_to_say('separate')}."
        )
    if not (repeated := [number for number, count in Counter(numbers.values()).items() if count > 1]):
        return {}
    if numbering == "shared":
        return {name: f"class {number}" for name, number in numbers.items()}
    raise UserError(
        f"{len(repeated)} class numbers, such as {repeated[0]}, occur in more than one split, and the files do not "
        f"say whether those are the same classes. If they are, add {how_to_say('shared')}. "
        f"If each split numbers its own classes, add {how_to_say('separate')}."
    )
