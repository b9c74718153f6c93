"""An evaluation in words and table cells, for the terminal and the page alike."""

from reid_zoo.evaluation.evaluate import Evaluation
from reid_zoo.evaluation.selection import PROTOCOLS

_SCORES = {
    "rank1": "rank-1",
    "rank5": "rank-5",
    "rank10": "rank-10",
    "map": "mAP (official)",
    "map_step": "mAP (step)",
    "minp": "mINP",
}
_TIED = {"rank1_tied": "rank-1 (ties averaged)", "map_tied": "mAP (ties averaged)"}
_COUNTS = {
    "queries": "queries scored",
    "skipped": "queries skipped",
    "gallery": "gallery images",
    "distractors": "of them distractors",
    "junk": "junk left out",
    "runs": "runs averaged",
}


def headline(evaluation: Evaluation) -> str:
    """Say in one line which model was scored on which data, and how."""
    setting = evaluation.setting
    data = setting["dataset"] + (f" ({setting['variant']})" if setting["variant"] else "")
    details = [
        f"{setting['people']:,} people",
        f"{setting['bits']} bits" if setting["bits"] else "float embeddings",
        *([f"multi-query by {setting['multi_query']}"] if setting["multi_query"] else []),
        *(["re-ranked"] if setting["rerank"] else []),
    ]
    return f"{setting['model']} on {data}: {', '.join(details)}"


def score_table(evaluation: Evaluation) -> list[list[str]]:
    """A header, then a row for each measure, with a column for each protocol or gallery size."""
    columns = evaluation.columns()
    measures = _SCORES | (_TIED if evaluation.setting["bits"] else {})
    table = [["", *columns]]
    for names, style in ((measures, ".2f"), (_COUNTS, ",")):
        for key, name in names.items():
            if all(key in column for column in columns.values()):
                table.append([name, *(format(column[key], style) for column in columns.values())])
    return table


def explanations(evaluation: Evaluation) -> list[str]:
    """What the table's columns mean, then whatever a reader must know to trust them."""
    columns = evaluation.columns()
    lines = [f"{name}: {PROTOCOLS[name]}." for name in columns if name in PROTOCOLS]
    if evaluation.fair:
        lines.append("fair: as the first column, but ranked as `search` does, which allows for each camera.")
    if evaluation.with_distractors:
        lines.append("+N: with N more distractors, which win ties.")
    if any(column["skipped"] for column in columns.values()):
        lines.append("A query is skipped where its gallery holds no right answer.")
    return [*lines, *evaluation.notes]
