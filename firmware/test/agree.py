"""Checks that each frame of `malod watch --json` has the detections of `malod detect --json`, and at least one."""

import json
import sys
from pathlib import Path

expected = json.loads(Path(sys.argv[1]).read_text())[0]["detections"]
frames = [line for line in map(json.loads, sys.stdin) if "gap" not in line]
assert expected and frames, "there is nothing to compare"
for frame in frames:
    assert len(frame.get("detections", [])) == len(expected), f"{frame} is not {expected}"
    for found, wanted in zip(frame["detections"], expected, strict=True):
        shift = max(abs(a - b) for a, b in zip(found["box"], wanted["box"], strict=True))
        is_close = shift < 0.5 and abs(found["score"] - wanted["score"]) < 0.01
        assert is_close and found["name"] == wanted["name"], f"{found} is not {wanted}"
        print(f"frame {frame['frame']}: {found['name']} {found['score']:.3f}, {shift:.3f} px from detect's box")
