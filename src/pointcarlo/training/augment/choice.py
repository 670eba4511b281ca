"""Chooses the kinds of augmentation that suit the data."""

from collections.abc import Sequence

from pointcarlo.classes import BUILDING
from pointcarlo.model_file.config import Config
from pointcarlo.tasks.scenes import TrainingLabels
from pointcarlo.training.augment import DEEP_KINDS, DEFECT_KINDS, KINDS, OWN_CLASSES, SIMULATIONS

_OUTDOOR_KINDS = ("terrain", "sensors", "canopy", "strips", "rough", "strays", *SIMULATIONS)
# Other kinds change lengths, the terrain or what the sensor saw, and a value may depend on those.
_KINDS_FOR_VALUES = ("thinning", "turn", "jitter", "missing-fields")


def choose_kinds(
    asked: Sequence[str] | None,
    config: Config,
    labels: TrainingLabels,
    *,
    is_deep: bool,
    indoors: bool,
) -> list[str]:
    """Returns the kinds that were asked for, or else those that suit the data and the model."""
    if not config.codes:
        if simulated := [kind for kind in asked or () if kind in SIMULATIONS]:
            raise ValueError(
                f"the augmentation {simulated[0]} needs classes: a simulated point has no value"
            )
        return list(asked or _KINDS_FOR_VALUES)
    # A simulated point can be given its returns, but not a colour or an intensity.
    needs_fields = None in config.inputs.defaults.values()
    present = labels.counts.keys() & config.codes
    impossible = [k for k, codes in SIMULATIONS.items() if needs_fields or {*codes} - present]
    if asked is not None:
        for kind in (kind for kind in asked if kind in impossible):
            codes = " and ".join(map(str, SIMULATIONS[kind]))
            raise ValueError(
                f"augmentation by {kind} needs points of class {codes}, and no inputs but the "
                "return numbers"
            )
        return list(asked)
    unfit = {*impossible, *(_OUTDOOR_KINDS if indoors else ())}
    if not labels.evidence.has_houses:
        unfit.update(kind for kind, codes in SIMULATIONS.items() if BUILDING in codes)
        unfit.update(() if config.has_standard_codes else SIMULATIONS)
    # Some kinds are of little use to a model that lacks the class which they simulate.
    taught = {*config.codes, *dict(config.relabelling.merge)}
    unfit.update(kind for kind, code in OWN_CLASSES.items() if code not in taught)
    # If one low echo spoils a model's inputs, it would learn little from crops with defects.
    shallow = KINDS + DEFECT_KINDS * config.inputs.skips_strays
    return [kind for kind in (DEEP_KINDS if is_deep else shallow) if kind not in unfit]
