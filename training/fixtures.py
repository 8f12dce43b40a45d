"""Writes the importer's test checkpoints with PyTorch, and torchvision's outputs for them, stage by stage.

python fixtures.py ../hosts/models/tests/fixtures    # narrow models, as committed
python fixtures.py FOLDER --full                     # stock widths for v2 and ResNet-34
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torchvision.models import detection, resnet18
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import BackboneWithFPN, resnet_fpn_backbone
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead, FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.rpn import RPNHead
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

HEIGHT, WIDTH, CLASSES, PROPOSALS = 60, 90, 4, 12
SETTINGS = {"min_size": HEIGHT, "rpn_pre_nms_top_n_test": PROPOSALS, "rpn_post_nms_top_n_test": PROPOSALS}


def narrow(block: type[BasicBlock | Bottleneck], depths: list[int], v2: bool = False) -> FasterRCNN:
    """torchvision's own modules, a few channels wide."""
    trunk, widths, pyramid, hidden = ResNet(block, depths), [4, 5, 6, 7], 4, 16
    trunk.conv1, trunk.bn1, trunk.inplanes = nn.Conv2d(3, 4, 7, 2, 3, bias=False), nn.BatchNorm2d(4), 4
    for stage, (width, depth) in enumerate(zip(widths, depths), 1):
        setattr(trunk, f"layer{stage}", trunk._make_layer(block, width, depth, stride=min(stage, 2)))
    norm = nn.BatchNorm2d if v2 else None
    stages = {f"layer{i + 1}": str(i) for i in range(4)}
    convolutional_head = FastRCNNConvFCHead((pyramid, 7, 7), [pyramid] * 4, [hidden], norm)
    return FasterRCNN(
        BackboneWithFPN(trunk, stages, [width * block.expansion for width in widths], pyramid, norm_layer=norm),
        rpn_head=RPNHead(pyramid, 3, conv_depth=2 if v2 else 1),
        box_head=convolutional_head if v2 else TwoMLPHead(pyramid * 49, hidden),
        box_predictor=FastRCNNPredictor(hidden, CLASSES),
        **SETTINGS,
    )


def randomise(model: FasterRCNN, gain: float = 1.2) -> FasterRCNN:
    """Gives every tensor lively values that f32, f16 and bf16 all hold exactly."""
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if tensor.dim() > 1:
            tensor.normal_(0, (0.2 if "bbox_pred" in name else gain) / tensor[0].numel() ** 0.5)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.6, 1.0)
        else:
            tensor.normal_(0, 0.1)
        tensor.copy_((tensor * 2**14).round().bfloat16() / 2**14)
    return model.eval()


def save_stages(model: FasterRCNN, folder: Path, name: str) -> None:
    """Saves the model, and a picture with what each stage makes of it."""
    coarse = nn.functional.interpolate(torch.rand(1, 3, 6, 9), (HEIGHT, WIDTH), mode="bilinear")[0]
    pixels = ((0.8 * coarse + 0.2 * torch.rand_like(coarse)) * 255).round()
    images, _ = model.transform([pixels / 255])
    trunk = model.backbone.body(images.tensors)
    pyramid = model.backbone.fpn(trunk)
    logits, deltas = model.rpn.head(list(pyramid.values()))
    proposals, _ = model.rpn(images, pyramid)
    regions = model.roi_heads.box_roi_pool(pyramid, proposals, images.image_sizes)
    class_logits, box_deltas = model.roi_heads.box_predictor(model.roi_heads.box_head(regions))
    found = model([pixels / 255])[0]
    stages = {"pixels": pixels, "proposals": proposals[0], "regions": regions}
    stages |= {"class_logits": class_logits, "box_deltas": box_deltas, **found}
    for prefix, maps in [("C", trunk.values()), ("P", pyramid.values()), ("logits", logits), ("deltas", deltas)]:
        stages |= {f"{prefix}{level}": tensor[0] for level, tensor in enumerate(maps, 2)}
    save_file({key: value.float().contiguous() for key, value in stages.items()}, folder / f"{name}.stages")
    save_file({key: value.half() for key, value in model.state_dict().items()}, folder / f"{name}.safetensors")


def save_forms(model: FasterRCNN, folder: Path) -> None:
    """Saves one model in each of the forms that users' files take."""
    state = model.state_dict()
    save_file(state, folder / "clean.safetensors")
    save_file({key: value.bfloat16() for key, value in state.items()}, folder / "form-bf16.safetensors")
    torch.save(state, folder / "form-zip.pth")
    old = {re.sub(r"(rpn\.head\.conv)\.0\.0|(_blocks\.\d)\.0", r"\1\2", key): value for key, value in state.items()}
    torch.save(old, folder / "form-legacy-old-names.pth", _use_new_zipfile_serialization=False)
    optimizer = {"state": {0: {"exp_avg": torch.ones(3)}}}
    parallel = {f"module.{key}": value.half() for key, value in state.items()}
    torch.save({"model": parallel, "optimizer": optimizer, "args": argparse.Namespace(lr=1)}, folder / "form-f16.pt")
    compiled = {f"_orig_mod.{key}": value.bfloat16() for key, value in state.items()}
    torch.save({"model_state_dict": compiled, "loss": torch.ones(())}, folder / "form-compiled-bf16.pt")
    lightning = {
        f"model.{key}": value for key, value in model.to(memory_format=torch.channels_last).state_dict().items()
    }
    torch.save({"state_dict": lightning, "epoch": 3}, folder / "form-lightning-channels-last.ckpt")


def save_other_models(folder: Path) -> None:
    """Saves the tensor names of models that the importer refuses, a line each: its kind, then the names."""
    untrained = {"weights": None, "weights_backbone": None}
    others = {
        "MobileNet": detection.fasterrcnn_mobilenet_v3_large_fpn(**untrained),
        "RetinaNet": detection.retinanet_resnet50_fpn(**untrained),
        "FCOS": detection.fcos_resnet50_fpn(**untrained),
        "SSD": detection.ssdlite320_mobilenet_v3_large(**untrained),
        "Mask": detection.maskrcnn_resnet50_fpn(**untrained),
        "classifier": resnet18(),
    }
    lines = [
        " ".join([kind, *(name for name, tensor in model.state_dict().items() if tensor.dim() > 1)]) + "\n"
        for kind, model in others.items()
    ]
    (folder / "other-models.txt").write_text("".join(lines))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--full", action="store_true")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    save_forms(randomise(narrow(BasicBlock, [1, 1, 1, 1])), args.folder)
    save_other_models(args.folder)
    if args.full:
        v2 = detection.fasterrcnn_resnet50_fpn_v2(num_classes=CLASSES, **SETTINGS)
        resnet34 = FasterRCNN(resnet_fpn_backbone(backbone_name="resnet34", weights=None), CLASSES, **SETTINGS)
    else:
        v2, resnet34 = narrow(Bottleneck, [2, 1, 2, 1], v2=True), narrow(BasicBlock, [3, 4, 6, 3])
    save_stages(randomise(v2), args.folder, "v2")
    save_stages(randomise(resnet34, 1.0 if args.full else 1.2), args.folder, "resnet34")


if __name__ == "__main__":
    main()
