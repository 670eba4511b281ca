"""The step that leaves some of a file's own classes as they are."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pointcarlo.classes import LABEL_FIELDS, UNCLASSIFIED, parse_codes
from pointcarlo.io.fields import common_name
from pointcarlo.options import kinds, option
from pointcarlo.pipeline.steps.base import Step
from pointcarlo.pipeline.steps.decode import unclassified_if_locked
from pointcarlo.progress import log
from pointcarlo.tasks import SCENE_CLASSES

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Block, Site

_NOISE = (7, 18)
# From this code upwards, classes are a producer's own. Those that the user names are artefacts.
_FIRST_ARTEFACT = 64
# Every code from these upwards is kept: by default, and with "all".
_FIRST_SPECIAL, _FIRST_CLASSIFIED = 7, 2
_WORDS = ("all", "none")


def _parse(texts: list[str]) -> str | list[int]:
    word = ",".join(texts).strip().lower()
    return word if word in _WORDS else parse_codes(texts)


def _check(value: Any) -> str | list[int]:
    try:
        return _parse([value]) if isinstance(value, str) else kinds.CODES.check(value)
    except ValueError:
        raise kinds.InvalidOptionError("all, none, or class codes") from None


@dataclass(frozen=True)
class KeptCodes:
    """The `named` codes, and all from `first` upwards."""

    named: tuple[int, ...]
    first: int | None

    def mask(self, codes: np.ndarray) -> np.ndarray:
        is_kept = np.isin(codes, self.named)
        return is_kept if self.first is None else is_kept | (codes >= self.first)

    def __contains__(self, code: object) -> bool:
        return bool(self.mask(np.array(code)))


@dataclass
class Keep(Step):
    """Gives "is_kept", which later steps must respect. Kept points have a confidence of 0."""

    scope, needs, gives = SCENE_CLASSES, ("label",), ("is_kept",)

    keep: str | list[int] | None = option(
        kinds.Kind("CODES|all|none", list[str], _check, _parse),
        "Points that have these classes in the input keep them, as in 2,64-67. When a model with "
        "the LAS standard's codes writes over a file's classes, it keeps every class from 7 "
        "upwards anyway. Give all to relabel only the classes 0 and 1, or none to relabel every "
        "point.",
    )
    lock: list[int] | None = option(
        kinds.CODES,
        "Points that have these classes in the input keep them, and no other point is given "
        "them. Use 2 for a ground that has been checked.",
    )

    def is_asked_for(self, plan: Plan) -> bool:
        return bool(self.lock) or self._named() != [] or self._first_kept(plan) is not None

    def configure(self, plan: Plan) -> None:
        plan.locked = tuple(self.lock or ())
        plan.codes = [code for code in plan.codes if code not in plan.locked]
        if not plan.codes:
            raise ValueError("lock names every class of the model, so there is none left to give")
        if unclassified_if_locked(plan) and UNCLASSIFIED not in plan.codes:
            plan.codes.append(UNCLASSIFIED)
        named = sorted({*self._named(), *plan.locked})
        self._kept = KeptCodes(tuple(named), self._first_kept(plan))
        is_required = bool(named) or self.keep == "all"
        if not is_required and self._kept.first is None:
            return
        plan.kept, own = self._kept, [plan.label_field or ""] * _replaces_classes(plan)
        plan.reading = replace(
            plan.reading,
            label_fields=(*own, *(LABEL_FIELDS if is_required else ())),
            label_purpose="which is needed to tell which classes to keep",
            needs_labels=is_required,
        )
        hidden = [code for code in _NOISE if code in self._kept]
        hidden += [code for code in named if code >= _FIRST_ARTEFACT]
        plan.tiling = plan.tiling._replace(hidden=(*plan.tiling.hidden, *hidden))

    def begin(self, site: Site) -> None:
        if len(site.own) and (absent := sorted({*(self.lock or ())} - site.own.labels().keys())):
            log.warning(
                "%s: no point has the locked class %d, so no point will be given it",
                site.name,
                absent[0],
            )

    def on_host(self, block: Block) -> None:
        codes = block["file_label"]
        block["is_kept"] = is_kept = self._kept.mask(codes)
        np.copyto(block["label"], codes, where=is_kept)
        if "confidence" in block.columns:
            block["confidence"][is_kept] = 0

    def _named(self) -> list[int]:
        return self.keep if isinstance(self.keep, list) else []

    def _first_kept(self, plan: Plan) -> int | None:
        if self.keep in _WORDS:
            return _FIRST_CLASSIFIED if self.keep == "all" else None
        is_standard = plan.config.has_standard_codes and _replaces_classes(plan)
        return _FIRST_SPECIAL if is_standard else None


def _replaces_classes(plan: Plan) -> bool:
    return common_name(plan.label_field or "") in LABEL_FIELDS
