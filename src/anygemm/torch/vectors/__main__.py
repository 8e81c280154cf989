"""Records the digests of new vectors, in the topics that are named. It never changes one."""

import json
import sys
from pathlib import Path

from . import load, recorded, topics

differ = []
for topic in sys.argv[1:] or topics():
    digests = dict(recorded(topic))
    for vector in load(topic):
        found = vector.run("cpu")
        if digests.setdefault(str(vector), found) != found:
            differ.append(f"{topic}: {vector} gives {found}, not {digests[str(vector)]}")
    file = Path(__file__).parents[2] / "data" / "torch" / f"{topic}.json"
    file.write_text(json.dumps(digests, indent=1) + "\n")
sys.exit("\n".join(differ) or 0)
