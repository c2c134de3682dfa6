"""What `data check` found, as a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fbrt_bench.data.inspection import STRIDES, Inspection
from fbrt_bench.data.problems import Problem
from fbrt_bench.report.table import ABSENT, BAR, Column, Displayed, Row, Table

_COUNTS = {
    "images": "Images",
    "labelled_images": "Labelled images",
    "missing_images": "Missing image files",
    "boxes": "Boxes",
    "ignored_regions": "Ignored regions",
    "most_boxes_in_an_image": "Most boxes in an image",
}
_BAR_LENGTH = 8


@dataclass(frozen=True, kw_only=True, repr=False)
class DataReport(Displayed):
    """A dataset's splits, inspected."""

    name: str
    title: str
    imgsz: int
    splits: dict[str, Inspection]
    notes: Sequence[Problem] = ()
    """Warnings about the dataset as a whole."""

    @property
    def errors(self) -> int:
        """How many problems make the dataset unusable."""
        return sum(p.severity == "error" for found in self.splits.values() for p in found.problems)

    def tables(self) -> list[Table]:
        return [self.to_table()]

    def to_table(self) -> Table:
        """Two columns for each split: its figures, and the bars of its histograms."""
        splits = self.splits.values()
        lines = [
            Row([title, *(cell for s in splits for cell in (f"{getattr(s, key):,}", ""))])
            for key, title in _COUNTS.items()
        ]
        lines += self._histogram("{}".format, lambda found: found.classes)
        lines += self._histogram("Size {} px".format, lambda found: found.sizes)
        for stride in map(str, STRIDES):
            shares = [
                f"{s.unassignable[stride]:.1f}%" if s.unassignable else ABSENT for s in splits
            ]
            lines.append(
                Row([f"No cell at stride {stride}", *(c for s in shares for c in (s, ""))])
            )
        problems = [*self.notes, *(problem for found in splits for problem in found.problems)]
        payloads = {
            name: vars(found) | {"problems": [problem._asdict() for problem in found.problems]}
            for name, found in self.splits.items()
        }
        return Table(
            title=self.title,
            columns=[
                Column("", "left"),
                *(column for name in self.splits for column in (Column(name), Column("", "left"))),
            ],
            rows=lines,
            caption=self._caption(len(problems)),
            footnotes={
                str(n): f"{p.severity.capitalize()}: {p}" for n, p in enumerate(problems, 1)
            },
            records=[
                {"split": name, **{key: getattr(found, key) for key in (*_COUNTS, "complete")}}
                | {f"class {key}": count for key, count in found.classes.items()}
                | {f"size {key}": count for key, count in found.sizes.items()}
                | {
                    f"unassignable {key}": share
                    for key, share in (found.unassignable or {}).items()
                }
                | {"problems": "\n".join(map(str, found.problems))}
                for name, found in self.splits.items()
            ],
            payload={
                "dataset": self.name,
                "title": self.title,
                "imgsz": self.imgsz,
                "splits": payloads,
                "problems": [problem._asdict() for problem in self.notes],
            },
        )

    def _histogram(
        self, title: Callable[[str], str], counts: Callable[[Inspection], dict[str, int]]
    ) -> list[Row]:
        histograms = [counts(found) for found in self.splits.values()]
        lines = []
        for key in histograms[0]:
            cells = [title(key)]
            for histogram in histograms:
                length = round(_BAR_LENGTH * histogram[key] / max(1, *histogram.values()))
                cells += [f"{histogram[key]:,}", BAR * length]
            lines.append(Row(cells))
        return lines

    def _caption(self, problems: int) -> str:
        partial = [
            f"{name} is not the complete official split, which has {found.official[0]:,} labelled "
            f"images and {found.official[1]:,} boxes."
            for name, found in self.splits.items()
            if found.official and not found.complete
        ]
        method = (
            "A box's size is the square root of its area, in original pixels. One that holds no "
            f"cell's centre, here at {self.imgsz} px without augmentation, cannot be assigned by a "
            "model whose finest head has that stride."
        )
        tally = f"Errors: {self.errors:,}. Warnings: {problems - self.errors:,}."
        if any(found.upright for found in self.splits.values()):
            partial.append("Polygons and rotated boxes are read as their upright bounding boxes.")
        if deep := sum(found.deep_images for found in self.splits.values()):
            partial.append(
                f"Images of over 8 bits, here {deep:,}, are stretched over their own range."
            )
        return " ".join([*partial, method, tally])
