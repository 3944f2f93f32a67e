"""Styles' identities: keys, names, successors and the history of them all."""

from dataclasses import replace

from squadsense_models.styles import identity
from squadsense_models.styles.catalogue import Catalogue, StyleChange, style_id
from squadsense_models.styles.standing import NO_KEY

HISTORY_KEPT = 500


def new_key(catalogue: Catalogue, ts: float) -> int:
    return identity.new_key({*catalogue.keys, *catalogue.successors}, catalogue.results, ts)


def retire(catalogue: Catalogue, k: int, heir: int | None, ts: float) -> Catalogue:
    """Without style k, which merges into style `heir`, or dies if there is none."""
    styles = list(catalogue.styles)
    gone, successor = styles[k], NO_KEY
    if heir is not None:
        successor = styles[heir].key
        kept = styles[heir]
        styles[heir] = replace(
            kept, size=kept.size + gone.size, pool=kept.pool + gone.pool, share=kept.share + gone.share
        )
    del styles[k]
    catalogue = replace(
        catalogue, styles=tuple(styles), successors=identity.succeeded(catalogue.successors, gone.key, successor)
    )
    if not gone.name:
        return catalogue
    if heir is None:
        return _noted(catalogue, StyleChange(ts, "death", style_id(gone.key), gone.name))
    return _noted(catalogue, StyleChange(ts, "merge", style_id(gone.key), gone.name, style_id(successor)))


def named(catalogue: Catalogue, ts: float, parents: dict[int, int]) -> Catalogue:
    """Name the newborn, and correct any name that is no longer true. A style keeps its id through a correction."""
    styles, portraits = list(catalogue.styles), [catalogue.portrait(k) for k in range(len(catalogue.styles))]
    # Format 1 did not keep what members had played. Until enough is known again, a name cannot be judged.
    sound = [
        bool(style.name)
        and (
            style.pool.played[0] < min(style.pool.mass / 2, 20)
            or (style.name == portrait.wording(style.traits) and portrait.bears_out(style.traits))
        )
        for style, portrait in zip(styles, portraits, strict=True)
    ]
    taken = {style.name for style, stays in zip(styles, sound, strict=True) if stays}
    for k in sorted(range(len(styles)), key=lambda k: -styles[k].size):
        if not sound[k]:
            name, traits = portraits[k].name(taken)
            if not styles[k].name:
                parent = parents.get(styles[k].key)
                birth = StyleChange(ts, "birth", catalogue.ids[k], name, parent_id=style_id(parent) if parent else None)
                catalogue = _noted(catalogue, birth)
            styles[k] = replace(styles[k], name=name, traits=traits)
            taken.add(name)
    names = {style_id(style.key): style.name for style in styles}
    history = tuple(replace(change, name=names.get(change.style_id, change.name)) for change in catalogue.history)
    return replace(catalogue, styles=tuple(styles), history=history)


def _noted(catalogue: Catalogue, change: StyleChange) -> Catalogue:
    return replace(catalogue, history=(*catalogue.history, change)[-HISTORY_KEPT:])
