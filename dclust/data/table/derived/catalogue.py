"""A catalogue with the arrays of `derive` added: names looked up, sources aligned, expressions compiled."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from dclust.data.catalogue.cf_decoding import is_time
from dclust.data.catalogue.date_parts import date_part
from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.georeference import coordinates_of
from dclust.data.catalogue.stores import Catalogue, StoreCatalogue
from dclust.data.catalogue.valid_range import Limits
from dclust.data.table.alignment import Frame
from dclust.data.table.derived.array import DerivedArray, SharingField, Source, picks_key
from dclust.data.table.derived.operations import OPERATIONS
from dclust.data.table.derived.parsing import Call, Tree, names_in, parse
from dclust.data.table.derived.program import Program, Step, folded
from dclust.data.table.feature_arrays import absence, with_gaps
from dclust.data.table.spec import InputSpec
from dclust.errors import InputError

# Of all the expressions together, each with those of the derived arrays that it uses.
_MOST_CHARACTERS = 100_000


@dataclass(frozen=True)
class _Derived:
    field: Field
    sources: list[Source]  # the widest first
    coords: dict[str, Field]


class DerivingCatalogue(Catalogue):
    """A derived array has the coordinates of its sources, and lies on the map where the widest does."""

    def __init__(self, stored: Catalogue, spec: InputSpec) -> None:
        self.stored, self._spec = stored, spec
        self.title, self.is_anndata = stored.title, stored.is_anndata
        self.snapshot, self.stacked = stored.snapshot, dict(stored.stacked)
        _check_length(sum(map(len, spec.derive.values())))
        trees = {name: parse(text, f"derive.{name}") for name, text in spec.derive.items()}
        self._uses = {name: names_in(tree) for name, tree in trees.items()}
        if taken := [name for name in trees if stored.find(name) is not None]:
            raise InputError(f"derive: {self.title} has an array {taken[0]!r} already. Choose another name.")
        try:
            order = [name for name in TopologicalSorter(self._uses).static_order() if name in trees]
        except CycleError as error:
            circle = " uses ".join(reversed(error.args[1]))
            raise InputError(f"derive: an array cannot be derived from itself, but {circle}.") from None
        features = [spec.array] if isinstance(spec.array, str) else spec.array or list(trees)
        self._features = self._reached(features)
        self._deciding = self._reached([*features, *spec.where, *filter(None, [spec.weights])])
        self._coords: dict[str, Field] = {}
        for name in self._reached([*features, *trees]) if trees else ():
            if (field := stored.find(name)) is not None:
                self._coords = coordinates_of(stored, field) | self._coords
        self._derived: dict[str, _Derived] = {}
        self._sources: dict[str, Source] = {}
        self._watched: dict[Hashable, Any] = {}
        length = 0
        for name in order:
            self._sources |= {
                used: self._source(used, f"derive.{name}")
                for used in self._uses[name]
                if used not in trees and used not in self._sources
            }
            reached = self._reached([name])
            leaves = [used for used in reached if used not in trees]
            parts = {used: trees[used] for used in order if used in reached}
            _check_length(length := length + sum(len(spec.derive[part]) for part in parts))
            program, gives_condition = _compiled(parts, {leaf: self._sources[leaf] for leaf in leaves})
            self._derived[name] = self._placed(name, program, leaves, gives_condition)

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return [*self.stored.names, *self._uses]

    def find(self, name: str) -> Field | None:
        return self._derived[name].field if name in self._derived else self.stored.find(name)

    def data_names(self) -> list[str]:
        return [*self.stored.data_names(), *self._derived]

    def coordinates(self, field: Field) -> dict[str, Field]:
        derived = self._derived.get(field.name)
        return dict(derived.coords) if derived else self.stored.coordinates(field)

    def georeference(self, field: Field) -> dict[str, Any]:
        return self.stored.georeference(self.sources(field)[0])

    def overview_source(self, field: Field) -> Field | None:
        return self.stored.overview_source(self.sources(field)[0])

    def limits(self, field: Field) -> Limits | None:
        return None if field.name in self._derived else self.stored.limits(field)

    def sources(self, field: Field) -> list[Field]:
        derived = self._derived.get(field.name)
        return [source.field for source in derived.sources] if derived else [field]

    def watched(self, field: Field, growing: Collection[str], decides: bool) -> Field:
        """Return the field, watched for changes. A source is listed once, however many arrays use it."""
        if isinstance(array := field.array, DerivedArray):
            picked = array.fields_at(list(map(field.pick, field.axes)))
            sources = (
                replace(each, field=replace(each.field, array=self.watched(part, growing, decides).array))
                for each, part in zip(array.sources, picked, strict=True)
            )
            return replace(field, array=replace(array, sources=tuple(sources)))
        source = next((each.field for each in self._sources.values() if each.field.name == field.name), None)
        if source is None or not field.is_stored:
            return field.watched(growing, absence(field, self._spec) if decides else "fill")
        if (key := (field.name, picks_key(list(map(field.pick, field.axes))))) not in self._watched:
            decides = (decides or field.name in self._deciding) and not self._is_coordinate(field)
            meaning = absence(source, self._spec) if decides else "fill"
            self._watched[key] = field.watched(growing, meaning).array
        return SharingField(
            **{name: getattr(field, name) for name in Field.__match_args__} | {"array": self._watched[key]}
        )

    def held(self, fields: Iterable[Field]) -> list[Field]:
        """Return the selected part of each source that is read to derive these fields from a store."""
        parts = (
            part
            for field in fields
            if isinstance(field.array, DerivedArray)
            for part in field.array.fields_at(list(map(field.pick, field.axes)))
        )
        return list({part.name: part for part in parts}.values())

    def _reached(self, names: Iterable[str]) -> dict[str, None]:
        """Return these names and all that they are derived from, in the order in which they are met."""
        found: dict[str, None] = {}
        waiting = list(names)
        for name in waiting:
            if name not in found:
                found[name] = None
                waiting += self._uses.get(name, ())
        return found

    def _is_coordinate(self, field: Field) -> bool:
        return field.axes == (field.name,) or any(field.name == each.name for each in self._coords.values())

    def _source(self, name: str, setting: str) -> Source:
        def find(name: str) -> Field | None:
            return self._coords.get(name) or self.stored.find(name)

        stem, _, part = name.rpartition(".")
        if (field := find(name)) is None and stem and (dates := find(stem)) is not None:
            first = dates.values(dict.fromkeys(dates.dims, slice(1)), times=True)
            if date_part(first, part, setting).dtype.kind == "U":
                raise InputError(f"{setting}: {name} is text, which cannot be computed with. Use the month.")
            return Source(dates, part)
        field = field or self.field(name, setting)
        if " since " in str(field.attrs.get("units")) or field.array.dtype.kind == "M":
            raise InputError(f"{setting}: {name} holds dates. Use a part of them, such as {name}.dayofyear.")
        if not field.is_numeric or is_time(field.attrs):
            kind = "durations" if is_time(field.attrs) else field.kind
            raise InputError(f"{setting}: {name} holds {kind}, but an expression needs numbers or booleans.")
        if self._is_coordinate(field):
            return Source(field)
        takes_nodata = name in self._features and "flag_meanings" not in field.attrs and not field.is_boolean
        field = with_gaps(field, self._spec.nodata if takes_nodata else None)
        return Source(field if self._spec.valid_range else replace(field, valid=self.stored.limits(field)))

    def _placed(self, name: str, program: Program, leaves: list[str], is_condition: bool) -> _Derived:
        """Align the sources by their coordinates, and broadcast them by the names of their dimensions."""
        setting, frame = f"derive.{name}", Frame(self.stored)
        sources = {leaf: self._sources[leaf] for leaf in leaves}
        by_width = sorted(leaves, key=lambda leaf: -len(sources[leaf].field.axes))
        if not leaves or not (widest := sources[by_width[0]].field).axes:
            raise InputError(f"{setting} is one number. It must use an array or a coordinate.")
        sizes: dict[str, int] = {}
        for leaf in by_width:
            field = sources[leaf].field
            if not self._is_coordinate(field):
                field = frame.added(field, setting)
            elif field.axes == (dim := leaf.partition(".")[0],):
                frame.coords.setdefault(dim, field.exact())
            if not (field.named and widest.named) and field.axes:
                fits = field.shape == widest.shape
                field = replace(field, axes=widest.axes) if fits else field
            else:
                fits = all(sizes.get(dim, size) == size for dim, size in field.sizes.items())
            if not fits:
                raise InputError(
                    f"{setting}: {field.name} {field.sizes} does not fit {widest.name} {sizes}. "
                    "Arrays are broadcast by dimension name, and those without names need one shape."
                )
            sizes |= field.sizes
            sources[leaf] = replace(sources[leaf], field=field)
        array = DerivedArray(sizes, program, tuple(sources.values()))
        attrs = {key: value for key, value in widest.attrs.items() if key == "grid_mapping"}
        attrs |= {"dtype": "bool"} if is_condition else {}
        values = array if isinstance(self.stored, StoreCatalogue) else array.computed()
        field = SharingField(name, tuple(sizes), values, attrs, widest.named)
        return _Derived(field, [sources[leaf] for leaf in by_width], frame.coords)


def _check_length(n_characters: int) -> None:
    if n_characters > _MOST_CHARACTERS:
        raise InputError(
            f"derive: written out in full, the expressions have more than {_MOST_CHARACTERS:,} characters."
        )


def _compiled(trees: dict[str, Tree], sources: dict[str, Source]) -> tuple[Program, bool]:
    """Return the program for the last of the trees, and whether it gives a condition.

    Each tree uses only sources and earlier trees. What occurs twice is computed once.
    """
    steps: list[Step] = []
    numbers: dict[str, int] = {}
    conditions: set[int] = set()
    named: dict[str, int | float] = {}

    def add(step: Step, is_condition: bool) -> int:
        if (key := repr(step)) not in numbers:  # as text, because 1 and 1.0 are different operands
            numbers[key] = len(steps)
            steps.append(step)
        conditions.update([numbers[key]] if is_condition else [])
        return numbers[key]

    def operand(tree: Tree, name: str) -> int | float:
        if isinstance(tree, str) and tree in sources:
            return add(Step(None, (list(sources).index(tree),)), sources[tree].field.is_boolean)
        if not isinstance(tree, Call):
            return named[tree] if isinstance(tree, str) else tree
        given = tuple(operand(argument, name) for argument in tree.arguments)
        if tree.operation in "&|~" and not all(isinstance(n, int) and n in conditions for n in given):
            raise InputError(
                f"derive.{name}: {tree.operation} takes conditions, each in parentheses, as in "
                "(a > 0) & (b < 1). To test bits, use set and clear in where."
            )
        if not any(isinstance(each, int) for each in given):
            return folded(tree.operation, given)
        return add(Step(tree.operation, given), OPERATIONS[tree.operation].gives_condition)

    for name, tree in trees.items():
        named[name] = operand(tree, name)
    return Program(tuple(steps)), len(steps) - 1 in conditions
