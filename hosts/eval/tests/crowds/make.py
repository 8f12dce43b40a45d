"""Makes a random data set with crowds, tied scores and borderline overlaps, and has pycocotools score it."""

import json
import random
from pathlib import Path

from pycocotools.coco import COCO  # type: ignore
from pycocotools.cocoeval import COCOeval  # type: ignore

here = Path(__file__).parent
rng = random.Random(1)
images = [{"id": i, "file_name": f"{i}.jpg"} for i in rng.sample(range(1, 99), 8)]
categories = [{"id": i, "name": name} for i, name in [(7, "cat"), (2, "dog"), (5, "absent")]]
annotations: list[dict[str, object]] = []
results: list[dict[str, object]] = []
for n in range(1, 61):
    crowd = n % 6 == 0
    box = [rng.randrange(25), rng.randrange(25), *(rng.choice([10, 20]) + 15 * crowd for _ in "wh")]
    where = {"image_id": rng.choice(images[1:])["id"], "category_id": rng.choice([7, 2])}
    annotations.append({"id": n, **where, "bbox": box, "area": box[2] * box[3], "iscrowd": int(crowd)})
    for _ in range(rng.randrange(4)):
        near = [value + rng.choice([0, 0, 0, 1, -2]) for value in box]
        results.append({**where, "bbox": near, "score": rng.randrange(3, 10) / 10})
# More than the 100 that count, in one picture, and a class with nothing to find.
results += [{**where, "bbox": [90, 90, 5, 0], "score": 0.4}] * 100
results.append({"image_id": images[0]["id"], "category_id": 5, "bbox": [1, 1, 5, 5], "score": 1})

(here / "annotations.json").write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
(here / "results.json").write_text(json.dumps(results))
truth = COCO(str(here / "annotations.json"))
scorer = COCOeval(truth, truth.loadRes(str(here / "results.json")), "bbox")
scorer.evaluate()
scorer.accumulate()
scorer.summarize()
(here / "expected.json").write_text(json.dumps(dict(zip(["ap", "ap50", "ap75"], scorer.stats[:3], strict=True))))
