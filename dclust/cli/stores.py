"""The commands that make stores and look into them."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from dclust.cli.text import Json, show
from dclust.errors import InputError, listed

Force = Annotated[bool, Option("--force", help="Replace the store if it exists.")]
NewStore = Annotated[str, Argument(metavar="STORE", help="The Zarr store to write: a path or a URL.")]


def _csv_option(*names: str, help: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="CSV, where the file leaves it unclear", **more)


def example(
    name: Annotated[str, Argument(metavar="NAME", help="iris, digits or blobs.")],
    store: NewStore,
    rows: Annotated[int | None, Option(help="Of blobs.", show_default="100000")] = None,
    features: Annotated[int | None, Option(help="Of blobs.", show_default="16")] = None,
    clusters: Annotated[int | None, Option(help="Of blobs.", show_default="8")] = None,
    seed: Annotated[int | None, Option(help="Of blobs.", show_default="0")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a data set to try things on, as the arrays data and truth.

    Example: dclust example blobs blobs.zarr --rows 10000000 --features 32
    """
    from dclust.data.output.examples import write_example

    n_rows, n_features, n_classes = write_example(name, store, rows, features, clusters, seed, force)
    facts = {"store": store, "n_rows": n_rows, "n_features": n_features, "n_classes": n_classes}
    text = f"Wrote {n_rows:,} rows of {n_features:,} features, in {n_classes:,} classes, to {store}."
    print(json.dumps(facts) if as_json else text)


def inspect(
    store: Annotated[str, Argument(metavar="STORE", help="A Zarr store: a path, a .zip or a URL.")],
    as_json: Json = False,
) -> None:
    """List a store's arrays, and print a job file to start from.

    Example: dclust inspect scene.zarr > scene.toml
    """
    from dclust.data.inspecting.inspection import inspect_store

    found = inspect_store(store)
    facts = {"store": found.location, "arrays": found.arrays, "notes": found.notes, "job": found.job}
    if found.job is None:
        raise InputError(found.notes[-1])
    print(json.dumps(facts | {"toml": found.text()}) if as_json else found.text())


def import_(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="A file, folder or glob of CSV, Parquet, .npy, NetCDF or rasters; or an .h5ad file.",
        ),
    ],
    store: NewStore,
    truth: Annotated[str | None, Option(metavar="COLUMN", help="Known labels, for the array truth.")] = None,
    ids: Annotated[str | None, Option(metavar="COLUMN", help="Names of rows, for the array ids.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave out; may be repeated.")] = None,
    take: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Make a feature; may be repeated.")
    ] = None,
    date: Annotated[
        str | None, Option(metavar="FORMAT", help="How file names spell their date, such as %d-%m-%Y.")
    ] = None,
    delimiter: Annotated[str | None, _csv_option(help="Between cells, such as ';' or tab.")] = None,
    decimal: Annotated[str | None, _csv_option(help="The decimal mark: '.' or ','.")] = None,
    thousands: Annotated[str | None, _csv_option(help="The mark that groups digits.")] = None,
    missing: Annotated[list[str] | None, _csv_option(help="Text for no value; may be repeated.")] = None,
    encoding: Annotated[str | None, _csv_option(help="Such as cp1252.", show_default="UTF-8")] = None,
    skip_rows: Annotated[int | None, _csv_option(help="Lines above the table.", min=0)] = None,
    last_line: Annotated[int | None, _csv_option(help="The line on which the table ends.", min=1)] = None,
    header: Annotated[bool | None, _csv_option("--header/--no-header", help="Are the columns named?")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Convert tables, rasters, NetCDF or AnnData to one Zarr store.

    Example: dclust import seeds.csv seeds.zarr --truth variety
    """
    from dclust.data.importing.files import import_file
    from dclust.data.importing.source import Options

    options = Options(
        truth,
        ids,
        drop,
        delimiter,
        decimal,
        thousands,
        missing,
        encoding,
        skip_rows,
        header,
        last_line,
        take,
        date,
    )
    source = import_file(sources, store, options, force)
    if as_json:
        facts = {
            "store": store,
            "shape": source.shape,
            "arrays": source.arrays,
            "taken": source.taken,
            "left": source.left,
            "kept": source.kept,
        }
        print(json.dumps(facts | {"truth": truth, "ids": ids, "notes": source.notes}))
        return
    lines = [
        f"Wrote {' x '.join(f'{size:,}' for size in sizes.values())} values to the array {name} of {store}"
        + ("." if "row" in sizes else f", along {', '.join(sizes)}.")
        for name, sizes in source.arrays.items()
    ]
    lines += [f"Took: {listed([repr(name) for name in source.taken], 50)}."] if source.taken else []
    lines += [f"Took {name!r} as {role}." for role, name in (("truth", truth), ("ids", ids)) if name]
    lines += [f"Left {name!r}: {reason}." for name, reason in source.left.items()]
    if source.kept:
        lines.append(
            f"Kept beside data, as arrays: {listed([repr(name) for name in source.kept.values()], 50)}. "
            "--take COLUMN makes a column of numbers a feature."
        )
    show(lines + source.notes)
