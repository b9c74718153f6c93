"""`evaluate` and `split`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from reid_zoo.cli.common import (
    DataArgument,
    JsonFlag,
    ModelArgument,
    PatternOption,
    SeedOption,
    note,
    open_model,
    print_json,
    print_table,
    printable,
)
from reid_zoo.errors import ReidError

app = typer.Typer()


@app.command()
def evaluate(
    model: ModelArgument,
    data: DataArgument,
    bits: Annotated[int | None, typer.Option(help="Score a prefix of the code.")] = None,
    use_float: Annotated[bool, typer.Option("--float", help="Score float embeddings, by cosine.")] = False,
    protocol: Annotated[
        str | None,
        typer.Option(help="standard, mixed, across, single-shot or multi-shot. By default, the data's own."),
    ] = None,
    multi_query: Annotated[
        str | None, typer.Option(metavar="mean|max", help="Pool each query's person under its camera.")
    ] = None,
    rerank: Annotated[bool, typer.Option("--rerank", help="Apply k-reciprocal re-ranking.")] = False,
    distractors: Annotated[
        Path | None, typer.Option(help="A folder or zip of strangers to add, scored at every 100,000.")
    ] = None,
    camera_matrix: Annotated[
        bool, typer.Option("--camera-matrix", help="Also score each pair of cameras.")
    ] = False,
    variant: Annotated[str | None, typer.Option(metavar="detected|labeled", help="CUHK03's boxes.")] = None,
    include_trained: Annotated[
        bool, typer.Option("--include-trained", help="Also score people the model was trained on, flagged.")
    ] = False,
    same_people_as: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Leave out this model's training people too.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write a page of curves and ranked images.")] = None,
    pattern: PatternOption = None,
    seed: SeedOption = 0,
    as_json: JsonFlag = False,
) -> None:
    """Score a model on labelled data: CMC, mAP and mINP."""
    from reid_zoo.data.layouts import open_dataset
    from reid_zoo.data.records import cameras_of
    from reid_zoo.evaluation import summary
    from reid_zoo.evaluation.evaluate import evaluate

    if report and report.suffix.lower() not in (".html", ".htm"):
        raise ReidError(f"the report is a web page; give {report} a name that ends in .html")
    encoder, dataset = open_model(model), open_dataset(data, variant, pattern)
    if camera_matrix and not any(cameras_of(dataset.records)):
        raise ReidError(f"{data} has no camera labels, so there is no camera matrix")
    evaluation = evaluate(
        encoder,
        dataset,
        bits=bits,
        use_float=use_float,
        protocol=protocol,
        multi_query=multi_query,
        rerank=rerank,
        distractors=distractors,
        include_trained=include_trained,
        same_people_as=open_model(same_people_as) if same_people_as else None,
        seed=seed,
    )
    matrices = evaluation.camera_matrices.to_dict() if camera_matrix else None
    if report:  # before printing, which a closed pipe ends
        from reid_zoo.evaluation.report import write_report

        write_report(evaluation, report)
        note(f"wrote {report}")
    if as_json:
        print_json(evaluation.to_dict() | ({"camera_matrix": matrices} if matrices else {}))
        for text in evaluation.notes:
            note(text)
    else:
        header, *rows = summary.score_table(evaluation)
        print(printable(summary.headline(evaluation)), end="\n\n")
        print_table(header, rows)
        print("", *map(printable, summary.explanations(evaluation)), sep="\n")
        if matrices:
            _print_matrices(matrices)


def _print_matrices(matrices: dict[str, Any]) -> None:
    def cell(score: float | None) -> str:
        return "-" if score is None else f"{score:.2f}"

    for key, name in (("rank1", "rank-1"), ("map", "mAP")):
        mean = cell(matrices[f"{key}_off_diagonal"])
        print(f"\n{name} from the row's camera to the column's; {mean} off the diagonal")
        rows = zip(matrices["cameras"], matrices[key], strict=True)
        print_table(["", *matrices["cameras"]], ([camera, *map(cell, row)] for camera, row in rows))


@app.command()
def split(
    data: DataArgument,
    out: Annotated[Path, typer.Option(help="The CSV to write. No image is copied.")],
    test_fraction: Annotated[float, typer.Option(help="The share of people to test on.")] = 0.5,
    pattern: PatternOption = None,
    seed: SeedOption = 0,
    as_json: JsonFlag = False,
) -> None:
    """Split labelled data by people into train, query and gallery."""
    from reid_zoo.data.layouts import open_dataset
    from reid_zoo.data.records import census
    from reid_zoo.data.splits import make_split
    from reid_zoo.data.table import write_table
    from reid_zoo.files import require_unused

    if out.suffix.lower() != ".csv":
        raise ReidError(f"a split is written as a table; give {out} a name that ends in .csv")
    require_unused(out)
    dataset = make_split(open_dataset(data, pattern=pattern), test_fraction, seed)
    write_table(dataset, out)
    counts = {role: census(records) for role, records in dataset.roles().items()}
    if as_json:
        print_json(counts)
    else:
        print_table(["", *counts["train"]], ([role, *numbers.values()] for role, numbers in counts.items()))
    note(f"wrote {out}; give it as DATA to train or evaluate")
