"""For tests of sizes: apps that know nothing of holopool, and ways to follow advice about them."""

import json
import re
import shlex

from support.processes import SCRIPTS, holopool

PLAIN = SCRIPTS / "sizes/plain.py"


def stages(*pools, config=None, **options):
    """The arguments that run scripts/sizes/stages.py. Each pool is the Python that makes it."""
    keywords = ", ".join(f"{key}={value!r}" for key, value in options.items())
    return SCRIPTS / "sizes/stages.py", f"[{', '.join(pools)}]", keywords, *filter(None, [config])


def blocks(size, count, name="pool"):
    return f"BlockMemoryPool(app, 2, {size}, {count}, name={name!r})"


def results(command, *arguments, **options):
    return json.loads(holopool(command, "--json", *arguments, **options).stdout)


def follow(text, containing, **options):
    """Runs the first command in the text that has those words, as it stands there."""
    command = next(each for each in re.findall(r"`holopool ([^`]*)`", text) if containing in each)
    return holopool(*shlex.split(command), **options)
