"""Writes the float32 detections of DETR in `transformers`, in the JSON that `malod detect` writes.

python detr.py facebook/detr-resnet-50 out.json IMAGE... [--min-size N] [--annotations COCO.json]
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from reference import upright_rgb

MIN_SCORE = 0.05
Entry = dict[str, Any]


def detect(name: str, paths: list[Path], min_size: int) -> list[Entry]:
    """Each picture's detections, best first, with the boxes clipped to the picture."""
    processor = AutoImageProcessor.from_pretrained(name, size={"shortest_edge": min_size, "longest_edge": 1333})
    model = AutoModelForObjectDetection.from_pretrained(name).eval()
    entries = []
    for path in paths:
        image = upright_rgb(path)
        with torch.inference_mode():
            outputs = model(**processor(images=image, return_tensors="pt"))
        found = processor.post_process_object_detection(outputs, MIN_SCORE, [(image.height, image.width)])[0]
        boxes = found["boxes"].clamp(min=0).minimum(torch.tensor([image.width, image.height] * 2))
        rows = sorted(zip(found["scores"].tolist(), found["labels"].tolist(), boxes.tolist()), reverse=True)
        detections = [
            {"box": [round(v, 3) for v in box], "label": label, "score": round(score, 5)} for score, label, box in rows
        ]
        entries.append({"image": path.name, "width": image.width, "height": image.height, "detections": detections})
    return entries


def print_precision(entries: list[Entry], annotations: Path) -> None:
    """Scores the detections with pycocotools."""
    truth = COCO(annotations)
    ids = {image["file_name"]: key for key, image in truth.imgs.items()}
    results = []
    for entry in entries:
        for found in entry["detections"]:
            x1, y1, x2, y2 = found["box"]
            place = {"image_id": ids[entry["image"]], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            results.append({**place, "category_id": found["label"], "score": found["score"]})
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.params.imgIds = [ids[entry["image"]] for entry in entries]
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    print("AP {:.4f}, AP50 {:.4f}, AP75 {:.4f}".format(*evaluation.stats[:3]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("output", type=Path)
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--min-size", type=int, default=800)
    parser.add_argument("--annotations", type=Path, help="also print the average precision against these")
    args = parser.parse_args()
    entries = detect(args.model, args.images, args.min_size)
    args.output.write_text("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n")
    if args.annotations:
        print_precision(entries, args.annotations)


if __name__ == "__main__":
    main()
