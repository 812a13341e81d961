"""Adds up the faults of the chaos test's runs."""

from collections import Counter, defaultdict

COLUMNS = ("hit", "training", "checkpoint", "restart", "restarted", "named")


def pytest_terminal_summary(terminalreporter):
    table = defaultdict(Counter)
    for report in terminalreporter.stats.get("passed", []):
        for kind, moment, restarted, named in dict(report.user_properties).get("host_faults", []):
            for row in (kind, "total"):
                table[row].update({"hit": 1, moment: 1, "restarted": restarted, "named": named})
    if not table:
        return
    write = terminalreporter.write_line
    write("Faults: when they hit, how many caused a restart, and how many named the right rank")
    write(" " * 18 + "".join(f"{column:>11}" for column in COLUMNS))
    for kind, counts in sorted(table.items()):
        write(f"{kind:18}" + "".join(f"{counts[column]:11d}" for column in COLUMNS))
