"""Small data sets with a known rule, and small models."""

import csv

import cv2
import numpy as np
import timm
import torch

from milpe.models.extractors import build_extractor
from milpe.models.head import Calibrated, Head
from milpe.models.layout import Layout
from milpe_export import PixelModel

GRID = Layout(6, 4)
IMAGE_OPTIONS = {"labels": "stripes", "extractor": "test_resnet", "weights": "random", "grid": (3, 2), "patch": 32}


def write_table(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def write_images(folder, count=120, seed=0):
    """Every image has one striped patch of six. It is positive if that is the bottom right one."""
    random = np.random.default_rng(seed)
    (folder / "images").mkdir()
    rows = [["path", "patient", "stripes"]]
    for index in range(count):
        image = random.integers(90, 130, (96, 64), np.uint8)
        row, column = divmod(5 if index % 2 else random.integers(5), 2)
        image[32 * row : 32 * row + 32 : 4, 32 * column : 32 * column + 32] = 250
        cv2.imwrite(str(folder / f"images/{index:03}.png"), image)
        rows.append([f"images/{index:03}.png", f"MRN{index // 2:04}", index % 2])
    return write_table(folder / "labels.csv", rows)


def write_feature_bags(folder, count=240):
    """Bags of 1 to 12 instances. One instance shows the bag's `kind`; `cat` and `dog` repeat it, with gaps."""
    random = np.random.default_rng(0)
    rows = [["path", "kind", "cat", "dog"]]
    for index in range(count):
        bag = random.standard_normal((random.integers(1, 13), 10)).astype(np.float32)
        kind = index % 3
        bag[random.integers(len(bag)), kind] += 7
        np.save(folder / f"{index}.npy", bag)
        cat, dog = int(kind == 0), int(kind == 1)
        rows.append(
            [f"{index}.npy", ["cat", "dog", "eel"][kind], "" if index % 7 == 0 else cat, dog if index % 5 else -1]
        )
    return write_table(folder / "bags.csv", rows)


def random_head(model, position, width=24, outputs=3, trunk=0, layout=GRID, **options):
    torch.manual_seed(0)
    head = Calibrated(Head(model, position, width, outputs, trunk, layout, options), outputs, exclusive=False).eval()
    for weight in head.head.position.parameters():  # they start as no encoding
        weight.data.normal_(0, 0.3)
    head.head.centre.normal_()
    head.head.scale.uniform_(0.5, 2)
    head.slope.uniform_(2, 4)
    return head.requires_grad_(False)


def random_extractor(name, recipe):
    """With batch norms that do something, as a trained network's do."""
    torch.manual_seed(0)
    if name == "small densenet":
        extractor = PixelModel(timm.models.DenseNet(block_config=(3, 3), num_classes=0), [120] * 3, [60] * 3).eval()
    else:
        extractor = build_extractor(name, recipe)
    extractor.requires_grad_(False)
    for module in extractor.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.uniform_(0.5, 1.5)
            module.bias.normal_(0, 0.2)
            module.running_mean.normal_(0, 0.2)
    return extractor
