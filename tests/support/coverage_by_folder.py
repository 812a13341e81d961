"""Prints the line coverage of each folder, from gcovr's summary of each file.

Usage: coverage_by_folder.py SUMMARY.json
"""

import json
import sys
from collections import Counter
from pathlib import Path


def main(summary: Path) -> None:
    lines, covered = Counter(), Counter()
    for file in json.loads(summary.read_text())["files"]:
        for folder in Path(file["filename"]).parents:
            lines[folder] += file["line_total"]
            covered[folder] += file["line_covered"]
    if not any(covered.values()):
        sys.exit(f"{summary}: no line ran")

    print(f"{'Folder':36}{'Lines':>8}{'Covered':>9}")
    for folder in sorted(+lines, key=lambda folder: (not folder.parts, folder)):
        name = "  " * (len(folder.parts) - 1) + (f"{folder}/" if folder.parts else "all")
        print(f"{name:36}{lines[folder]:8,}{covered[folder] / lines[folder]:9.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
