"""Write Debian's catalogue of software as data for `rerank.py` and `coreset.py`.

    apt-cache dumpavail | python examples/debian_catalogue.py catalogue

A document is a package's name and summary. A query is one of the subject tags that Debian's
contributors gave the packages (Debtags), such as "field astronomy". Packages that are built from
one source, such as a program and its data, are natural near-copies.
"""

import argparse
import email
import sys
from pathlib import Path

import pandas as pd

SUBJECTS = "field", "game", "hardware", "mail", "protocol", "security", "sound", "use", "works-with"
FEWEST_RELEVANT = 20


def subjects_of(tags: str) -> list[str]:
    names = (tag.strip() for tag in tags.split(","))
    return [name for name in names if name.split("::")[0] in SUBJECTS and "TODO" not in name]


def main(index: str, folder: Path) -> None:
    packages = [
        {
            "id": entry["Package"],
            "text": f"{entry['Package']}: {entry['Description'].splitlines()[0]}",
            "source": entry.get("Source", entry["Package"]).split()[0],
            "label": entry["Section"],
            "subjects": subjects,
        }
        for entry in map(email.message_from_string, index.split("\n\n"))
        if (subjects := subjects_of(entry.get("Tag", "")))
    ]
    if not packages:
        sys.exit("No package has subject tags. Pipe in `apt-cache dumpavail` on Debian.")
    documents = pd.DataFrame(packages).drop_duplicates("id").sort_values("id")
    relevant = documents.explode("subjects").groupby("subjects")["id"].agg(list)
    relevant = relevant[relevant.map(len) >= FEWEST_RELEVANT]
    texts = relevant.index.str.replace("[:-]+", " ", regex=True)
    queries = pd.DataFrame({"text": texts, "relevant": relevant.to_list()})

    folder.mkdir(parents=True, exist_ok=True)
    for name, table in {"documents": documents, "queries": queries}.items():
        with (folder / f"{name}.jsonl").open("x", encoding="utf-8") as file:
            table.to_json(file, orient="records", lines=True)
        print(f"{len(table):,} {name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="gets documents.jsonl and queries.jsonl")
    folder = parser.parse_args().folder
    main(sys.stdin.read(), folder)
