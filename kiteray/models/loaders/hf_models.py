"""`hf:owner/name` and `hf:./folder`: finding a transformers checkpoint's files and loading them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import metadata_load

from kiteray.errors import ModelError
from kiteray.models import hub
from kiteray.models.backbone import Backbone
from kiteray.models.names import ModelSource
from kiteray.models.weights import SkipRandomInit, poison, read_tensors, require_coverage

CONFIG = ["config.json"]
PROCESSOR = ["preprocessor_config.json", "processor_config.json"]
WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"]


def download_bytes(source: ModelSource) -> int | None:
    if source.path:
        _file(source, WEIGHTS)
        return None
    return hub.download_bytes(source.reference, WEIGHTS)


def licence(source: ModelSource) -> str | None:
    try:
        return (metadata_load(_file(source, ["README.md"])) or {}).get("license")
    except (ModelError, ValueError):
        return None


def load(source: ModelSource, size: int | None, pretrained: bool) -> Backbone:
    config_file = _file(source, CONFIG)
    weights = _file(source, WEIGHTS) if pretrained else None
    config = json.loads(config_file.read_bytes())
    if "pretrained_cfg" in config:
        backbone = _load_timm_format(config, weights, size)
    else:
        with _quiet_transformers() as transformers:
            if "auto_map" in config and config.get("model_type") not in transformers.CONFIG_MAPPING:
                raise ModelError("it needs code from its repository, which is never run; wrap it in a python: factory")
            backbone = _load_transformers(config_file.parent, _file(source, PROCESSOR).parent, weights, size)
    backbone.files = [path for path in sorted(config_file.parent.iterdir()) if path.is_file()]
    if source.path:
        backbone.source_images = None  # a family says nothing of what one's own copy was trained on
    else:
        backbone.files.append(hub.revision_file(config_file))
    return backbone


def _load_transformers(folder: Path, processor_folder: Path, weights: Path | None, size: int | None) -> Backbone:
    import torch
    import transformers

    from kiteray.models.loaders.hf_families import backbone_of, is_classifier
    from kiteray.models.loaders.hf_processors import read_preprocessing

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    preprocessing = read_preprocessing(processor_folder).at(size)
    kind = transformers.AutoModelForImageClassification if is_classifier(config) else transformers.AutoModel
    if weights is None:
        with SkipRandomInit():
            return backbone_of(kind.from_config(config, dtype=torch.float32), preprocessing)
    net, report = kind.from_pretrained(
        weights.parent,
        config=config,
        dtype=torch.float32,
        trust_remote_code=False,
        weights_only=True,
        local_files_only=True,
        output_loading_info=True,
    )
    missing = sorted(report["missing_keys"])
    poison(net, missing)
    return require_coverage(backbone_of(net, preprocessing), missing)


def _load_timm_format(config: dict[str, Any], weights: Path | None, size: int | None) -> Backbone:
    from kiteray.models.loaders import timm_models

    own = config["pretrained_cfg"] | {key: config[key] for key in ("num_classes",) if key in config}
    options = config.get("model_args", {}) | {key: config[key] for key in ("global_pool",) if key in config}
    return timm_models.build(config["architecture"], size, own, read_tensors(weights) if weights else None, **options)


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    """Import transformers, and turn off its warnings and progress bars until the block ends."""
    import transformers

    log = transformers.logging
    level = log.get_logger().level
    log.set_verbosity_error()
    # disable_progress_bar would also overwrite the Hub's settings, which cannot be read back.
    hook = log.set_tqdm_hook(lambda bar, args, keywords: bar(*args, **keywords | {"disable": True}))
    try:
        yield transformers
    finally:
        log.set_verbosity(level)
        log.set_tqdm_hook(hook)


def _file(source: ModelSource, choices: list[str]) -> Path:
    if not source.path:
        return hub.fetch(source.reference, choices)
    folder = Path(source.path)
    found = next((folder / name for name in choices if (folder / name).is_file()), None)
    if found is None:
        raise ModelError(f"{folder} has no {choices[0]}" if folder.is_dir() else f"there is no folder {folder}")
    return found
