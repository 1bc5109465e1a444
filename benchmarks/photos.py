"""The default for photos, against a linear probe on each backbone and a fine-tuned ResNet-18.

    python benchmarks/photos.py FOLDER RESULTS.csv [--methods ...] [--sets ...] [--seeds ...]

FOLDER has a subfolder for each set, with `train` and `test`. docs/benchmarks.md says where to get
them. Each result is added to RESULTS.csv, and one that is already there is not measured again.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import timm
import torch
from common import evolve_command, fit_quietly, show
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import cross_entropy
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from phylon_trainers.pretrained import hub

SETS = ("flowers", "trash", "insects", "steel", "solar")
MOBILENET, DINOV2, CONVNEXT = hub.DEFAULTS
PROBE_SIZE, TUNED_SIZE = 224, 160
HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()  # Phylon uses it then, and so do the others
KEY = ["method", "set", "seed"]


def phylon_run(folder: Path, seed: int, *, arguments: str) -> dict[str, float]:
    with TemporaryDirectory() as place:
        options = [str(folder.resolve()), "--seed", str(seed), *arguments.split()]
        run, seconds, _ = evolve_command(place, *options)
        return {"accuracy": run.summary()["test"]["accuracy"], "seconds": seconds}


def probe(folder: Path, seed: int, *, name: str) -> dict[str, float]:
    """With timm's own preprocessing, and a penalty that is chosen by cross-validation."""
    began, sized = time.monotonic(), {"img_size": PROBE_SIZE} if name == DINOV2 else {}
    model = timm.create_model(name, pretrained=True, num_classes=0, **sized).eval()
    config = timm.data.resolve_data_config({"input_size": (3, PROBE_SIZE, PROBE_SIZE)}, model=model)

    def features(split: str) -> tuple[np.ndarray, list[int]]:
        images = ImageFolder(folder / split, timm.data.create_transform(**config))
        with torch.inference_mode(), torch.autocast("cpu", enabled=HAS_BFLOAT16):
            batches = [model(x).float() for x, _ in torch.utils.data.DataLoader(images, 16)]
        return torch.cat(batches).numpy(), images.targets

    head = make_pipeline(StandardScaler(), LogisticRegressionCV(Cs=[0.001, 0.01, 0.1, 1], cv=3))
    accuracy = fit_quietly(head, *features("train")).score(*features("test"))
    return {"accuracy": accuracy, "seconds": time.monotonic() - began}


def fine_tuned(folder: Path, seed: int, *, seconds: float = 180) -> dict[str, float]:
    """All of a ResNet-18, on random crops, with a learning rate that follows the clock."""
    began, _ = time.monotonic(), torch.manual_seed(seed)
    shrink = v2.Compose([v2.Resize(round(1.15 * TUNED_SIZE)), v2.PILToTensor()])
    train, test = ([*ImageFolder(folder / split, shrink)] for split in ("train", "test"))
    classes = 1 + max(label for _, label in train)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes)
    model.to(memory_format=torch.channels_last)
    scale = v2.ToDtype(torch.float32, scale=True)
    normalise = v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    augment = v2.Compose([v2.RandomResizedCrop(TUNED_SIZE, (0.6, 1)), v2.RandomHorizontalFlip()])

    def logits(images: list[torch.Tensor]) -> torch.Tensor:
        batch = normalise(scale(torch.stack(images))).contiguous(memory_format=torch.channels_last)
        with torch.autocast("cpu", enabled=HAS_BFLOAT16):
            return model(batch).float()

    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.01, fused=True)
    start = time.monotonic()
    while (done := (time.monotonic() - start) / (began + seconds - start)) < 1:
        images, labels = zip(*(train[at] for at in torch.randperm(len(train))[:32]), strict=True)
        optimiser.param_groups[0]["lr"] = 0.001 * min(done / 0.1, (1 - done) / 0.9)
        optimiser.zero_grad()
        found = logits([augment(image) for image in images])
        cross_entropy(found, torch.tensor(labels), label_smoothing=0.1).backward()
        optimiser.step()
    model.eval()
    with torch.inference_mode():
        crop = v2.CenterCrop(TUNED_SIZE)
        is_right = [logits([crop(image)]).argmax().item() == label for image, label in test]
    return {"accuracy": float(np.mean(is_right)), "seconds": time.monotonic() - began}


METHODS = {
    "3m": partial(phylon_run, arguments="--time 3m"),
    "30s": partial(phylon_run, arguments="--time 30s"),
    "MobileNet": partial(probe, name=MOBILENET),
    "DINOv2": partial(probe, name=DINOV2),
    "ConvNeXt": partial(probe, name=CONVNEXT),
    "ResNet-18": fine_tuned,
    "random": partial(phylon_run, arguments="--time 3m --set selection=false"),
    "cnn": partial(phylon_run, arguments="--time 3m --family cnn"),
}


def report(results: pd.DataFrame) -> None:
    table = 100 * results.pivot_table("accuracy", "method", "set", sort=False)
    table["mean"] = table.mean(axis=1, skipna=False)
    table["mean seconds"] = results.groupby("method").seconds.mean()
    show(table.map("{:.1f}".format).reset_index().to_dict("records"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--sets", nargs="*", default=SETS)
    parser.add_argument("--seeds", nargs="*", type=int, default=[0])
    asked = parser.parse_args()
    for weights in hub.DEFAULTS.values():
        hub.path_of(weights)  # so that no run pays for a download
    rows = pd.read_csv(asked.results).to_dict("records") if asked.results.exists() else []
    done = {tuple(row[name] for name in KEY) for row in rows}
    for key in ((m, name, s) for s in asked.seeds for m in asked.methods for name in asked.sets):
        if key not in done:
            found = METHODS[key[0]](asked.folder / key[1], key[2])
            rows.append(dict(zip(KEY, key, strict=True)) | found)
            pd.DataFrame(rows).to_csv(asked.results, index=False, float_format="%.6g")
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
