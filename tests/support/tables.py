"""The rows of the product's tables, so that a test covers a new row with no new code."""

import functools
import re
import subprocess

from harness import MILLRACE, ROOT, nonempty


def architecture_field(name):
    sources = sorted((ROOT / "common/models").glob("*/*.c"))
    return re.findall(rf'\.{name} = "(.+?)"', "".join(path.read_text() for path in sources))


# Each architecture's model_type, and its class in transformers.
ARCHITECTURES = nonempty(
    list(zip(architecture_field("model_type"), architecture_field("class_name"), strict=True))
)


@functools.cache
def choices(key):
    """The values of a key that is a choice, but for auto."""
    table = subprocess.check_output([MILLRACE, "run", "--keys"], text=True)
    values = re.search(rf"^\| `{key}` \| .*? \| (.*?) \|", table, re.MULTILINE)[1]
    return nonempty([value for value in re.split(", | or ", values) if value != "auto"])
