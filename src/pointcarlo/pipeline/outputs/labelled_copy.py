"""The output that writes a copy of each file with its results."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pointcarlo.io import FileError
from pointcarlo.io.chunks import decoded_once
from pointcarlo.io.fields import NORMALS, common_name
from pointcarlo.io.labels import check_label_output, write_labels
from pointcarlo.options import kinds, option
from pointcarlo.pipeline.outputs.arrays import ArraySink
from pointcarlo.pipeline.outputs.base import Output
from pointcarlo.pipeline.results import FileResult
from pointcarlo.progress import log_notes
from pointcarlo.records import CompletionRecord, stamp
from pointcarlo.survey.scene import WITHHELD, count_groups
from pointcarlo.tasks import LABELS

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.pipeline.reruns import Reruns
    from pointcarlo.survey.files import Sites
    from pointcarlo.survey.site import Block


@dataclass
class LabelledCopy(Output):
    """Writes each file to its place in `paths`. With `reruns`, it keeps records of them."""

    field: str | None = option(
        kinds.NAME,
        "The field that receives the results. The default is classification for scenes, label "
        "for parts, and predicted_NAME for a model that learnt the numbers in NAME.",
        scope=LABELS,
    )
    overwrite: bool = option(
        kinds.SWITCH,
        "Replace outputs that exist. An input is never replaced.",
        False,
        changes_output=False,
    )
    paths: Mapping[Path, Path] | None = None
    reruns: Reruns | None = None

    def configure(self, plan: Plan) -> None:
        self.field = self.field or plan.task.default_field(plan.config)
        if (column := plan.task.columns[0]) == "label":
            plan.label_field = self.field
        elif self.field == "classification":
            raise ValueError("field must not be classification, which cannot hold fractions")
        else:
            plan.extra_fields[column] = self.field
        plan.needed.add(column)
        plan.rereads_files = True

    def open(self, file: Path, plan: Plan, files: Sites) -> CopySink:
        return CopySink(self, file, plan, files)


class CopySink(ArraySink):
    def __init__(self, output: LabelledCopy, file: Path, plan: Plan, files: Sites) -> None:
        from pointcarlo.survey.files import MANY_FILES

        assert output.paths
        self._output, self._plan, self._file, self._path = output, plan, file, output.paths[file]
        self._claim, self._is_claimed = ExitStack(), False
        self._classes, self._kept, self._count = Counter[int](), Counter[int](), 0
        self._fields = {column: name for column, name in plan.extra_fields.items() if name}
        if "normal" in plan.task.columns:
            self._fields["normal"] = ""
        super().__init__(
            plan, {name: np.float16 if name == "confidence" else None for name in self._fields}
        )
        if not file.exists():
            raise FileError(file, "no such file or directory")
        self._stamp = stamp(file)
        self._rerun = output.reruns and output.reruns.of(file, self._path, files.around(file))
        self._record: CompletionRecord | None = None
        if self._skip_if_finished():
            return
        self._notes = self._check(plan.codes)
        if len(files.together(file)) >= MANY_FILES:
            self._check_free()  # it is claimed when it is written, since a lock takes an open file
        elif self._take_claim():
            self._claim.enter_context(decoded_once(file))

    def begin(self, site: Any) -> None:
        super().begin(site)
        plan = self._plan
        kept = (
            [code for code in sorted(site.own.labels()) if code in plan.kept] if plan.kept else []
        )
        self._codes = [*plan.codes, *kept]
        # A class that stays in its own field is not written, and so stays as the format needs it.
        self._in_place = bool(kept) and common_name(plan.label_field or "") == common_name(
            site.label_field
        )
        if kept and not self._in_place:
            self._check(self._codes)
        if plan.label_field:
            is_narrow = 0 <= min(self._codes) <= max(self._codes) < 256
            self.dtypes["label"] = np.uint8 if is_narrow else np.int32
        for name in self.dtypes:
            self.array(name, (3,) if name == "normal" else ())
        log_notes(self._file, self._notes)

    def add(self, block: Block) -> None:
        super().add(block)
        is_labelled = block["file_label"] != WITHHELD
        self._count += int(np.count_nonzero(is_labelled))
        if self._plan.label_field:
            labels = block["label"] if is_labelled.all() else block["label"][is_labelled]
            self._classes.update(count_groups(labels))
        if self._plan.kept and block["is_kept"].any():
            self._kept.update(count_groups(block["label"][block["is_kept"]]))
            if self._in_place:
                self.labelled[block["row"][block["is_kept"]]] = False

    def finish(self, wait_for: Callable[[float], None]) -> None:
        def sign(written: Path) -> None:
            wait_for(math.inf)
            if stamp(self._file) != self._stamp:
                raise FileError(self._file, "it changed while it was being labelled")
            self._check_claim()
            if self._rerun:
                self._rerun.record(written, self._counts(), self._plan.label_field)

        if not self._is_claimed and not self._take_claim():
            return
        extra = {name: self.arrays[column] for column, name in self._fields.items() if name}
        if "normal" in self._fields:
            extra.update(zip(NORMALS, self.arrays["normal"].T, strict=True))
        notes = write_labels(
            self._file,
            self._path,
            self.arrays.get("label"),
            field=self._plan.label_field,
            labelled=self.labelled,
            codes=self._plan.codes if self._in_place else self._codes,
            extra=extra,
            values=self._fields.get("value"),
            columns=self._plan.reading.columns,
            before_rename=sign,
            wait_for=wait_for,
        )
        log_notes(self._file, notes)

    def close(self) -> None:
        self._claim.close()

    def result(self) -> FileResult:
        counts = self._record.counts() if self._record else self._counts()
        return FileResult(input=self._file, output=self._path, skipped=self.is_done, **counts)

    def _counts(self) -> dict[str, Any]:
        classes, kept = (dict(sorted(each.items())) for each in (self._classes, self._kept))
        return {
            "points": len(self.labelled),
            "labelled": self._count,
            "classes": classes,
            "kept": kept,
        }

    def _check(self, codes: list[int]) -> list[str]:
        extra = [*filter(None, self._fields.values()), *NORMALS * ("normal" in self._fields)]
        field = self._plan.label_field
        return check_label_output(self._file, self._path, field=field, codes=codes, extra=extra)

    def _skip_if_finished(self) -> bool:
        self._record = self._rerun.finished(self._output.overwrite) if self._rerun else None
        self.is_done = self._record is not None
        return self.is_done

    def _take_claim(self) -> bool:
        """Returns False if another run has meanwhile finished the same work."""
        from pointcarlo.pipeline.paths import claimed

        with ExitStack() as claim:
            self._check_claim = claim.enter_context(claimed(self._path))
            if self._skip_if_finished():
                return False
            self._check_free()
            self._claim.push(claim.pop_all())
        self._is_claimed = True
        return True

    def _check_free(self) -> None:
        if self._path.exists() and not self._output.overwrite:
            other = (
                ", but is not from this model, input and options"
                if self._rerun and self._rerun.skips
                else ""
            )
            raise FileError(
                self._path, f"it exists already{other}; choose another name, or give --overwrite"
            )
