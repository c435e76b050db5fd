"""`hf:owner/name` and `hf:./folder`: loading a transformers or timm checkpoint, or an adapter of one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from kiteray.data.images.preprocessing import Preprocessing
from kiteray.errors import ModelError, abbreviate
from kiteray.models.backbone import Backbone
from kiteray.models.catalogue.licences import joined
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.checkpoints import adapters, hub, repositories
from kiteray.models.checkpoints.hub import Download
from kiteray.models.checkpoints.network_copies import ADAPTER_KEY, MERGE_IT, surplus_keys
from kiteray.models.checkpoints.reader import read_checkpoint, side_of
from kiteray.models.checkpoints.weights import SkipRandomInit, poison, refuse_surplus, require_coverage

CONFIG = ["config.json"]
PROCESSOR = ["preprocessor_config.json", "processor_config.json"]
WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"]
OPEN_CLIP_CONFIG = "open_clip_config.json"


def pending_download(source: ModelSource) -> Download | None:
    try:
        return repositories.pending_download(source, WEIGHTS + adapters.WEIGHTS)
    except ModelError:
        _refuse_open_clip(source)
        raise


def licence(source: ModelSource) -> str | None:
    """An adapter is merged into its base, so the licences of both bind it."""
    own = repositories.licence(source)
    try:
        config = repositories.file(source, CONFIG + adapters.CONFIG)
        if not config.with_name(adapters.CONFIG[0]).exists():
            return own
        base = adapters.read_adapter(source, has_base=config.name in CONFIG and _has_weights(config.parent)).base
    except ModelError:  # `load` reports it
        return own
    return joined(own, repositories.licence(base))


def load(source: ModelSource, size: int | None, pretrained: bool) -> Backbone:
    try:
        config_file = repositories.file(source, CONFIG + adapters.CONFIG)
        weights = repositories.file(source, WEIGHTS + adapters.WEIGHTS) if pretrained else None
    except ModelError:
        _refuse_open_clip(source)
        raise
    # transformers also applies an adapter that lies beside whole weights.
    beside = config_file.with_name(adapters.CONFIG[0]).exists()
    if beside or (weights and weights.name in adapters.WEIGHTS):
        adapter = adapters.read_adapter(
            source, has_base=config_file.name in CONFIG and _has_weights(config_file.parent)
        )
        backbone = _load_model(adapter.base, size, pretrained, source, adapter)
    else:
        backbone = _load_model(source, size, pretrained, source, None)
    backbone.files += repositories.files_beside(source, config_file)
    if source.path:
        backbone.source_images = None  # a family says nothing of what one's own copy was trained on
    return backbone


def _load_model(
    base: ModelSource, size: int | None, pretrained: bool, source: ModelSource, adapter: adapters.Adapter | None
) -> Backbone:
    config_file = repositories.file(base, CONFIG)
    weights = repositories.file(base, WEIGHTS) if pretrained else None
    config = repositories.read_json(config_file)
    if "pretrained_cfg" in config or ("architecture" in config and "model_type" not in config):
        if adapter:
            raise ModelError(f"it is an adapter of a timm model; {MERGE_IT}")
        return _load_timm_format(config, weights, size)
    with quiet_transformers() as transformers:
        if "auto_map" in config and config.get("model_type") not in transformers.CONFIG_MAPPING:
            raise ModelError("it needs code from its repository, which is never run; wrap it in a python: factory")
        from kiteray.models.loaders.hf_processors import read_preprocessing

        preprocessing = read_preprocessing(_processor(source, base).parent).at(size)
        backbone = _load_transformers(config_file.parent, preprocessing, weights, adapter, source.options)
    if adapter:
        backbone.files = repositories.files_beside(base, config_file)
        backbone.notes = [f"it is a LoRA adapter, which was merged into {base.name}"]
    return backbone


def _load_transformers(
    folder: Path,
    preprocessing: Preprocessing,
    weights: Path | None,
    adapter: adapters.Adapter | None,
    options: Mapping[str, Any],
) -> Backbone:
    import torch
    import transformers

    from kiteray.models.loaders.hf_families import backbone_of, is_classifier
    from kiteray.models.loaders.hf_whole import auto_class, task_of, whole_backbone

    # A config can name kernels, which transformers would fetch from the Hub and import.
    config = transformers.AutoConfig.from_pretrained(
        folder, trust_remote_code=False, attn_implementation=None, experts_implementation=None
    )
    if getattr(config, "quantization_config", None):
        raise ModelError("its weights are quantised; take the checkpoint that they were made from")
    kind = transformers.AutoModelForImageClassification if is_classifier(config) else transformers.AutoModel
    task, classes = task_of(config), options.get("classes")
    has_backbone = getattr(config, "backbone_config", None) and options.get("backbone", True)
    if task and (classes or has_backbone):
        kind = auto_class(config)
    if weights is None:
        with SkipRandomInit():
            net = kind.from_config(config, dtype=torch.float32)
        if classes:
            return whole_backbone(net, classes, preprocessing)
        return backbone_of(net, preprocessing, options.get("pooler", True))
    net, report = kind.from_pretrained(
        weights.parent,
        config=config,
        dtype=torch.float32,
        trust_remote_code=False,
        use_kernels=False,
        weights_only=True,
        local_files_only=True,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # they are refused below, by name
    )
    inner = f"{net.base_model_prefix}."
    unexpected = sorted(report["unexpected_keys"])
    if any(map(ADAPTER_KEY.search, unexpected)):
        raise ModelError(f"the weights hold an adapter beside the network; {MERGE_IT}")
    # A head may share its name with a module that the config leaves empty, as BEiT's layernorm does.
    unused = ["pooler", *(name for name, module in net.base_model.named_children() if not module.state_dict())]
    refuse_surplus(surplus_keys(net.base_model, (key.removeprefix(inner) for key in unexpected), unused))
    missing = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    poison(net, missing)
    if adapter:
        missing |= adapters.merge(adapter, net)
    if not classes:
        return require_coverage(replace(backbone_of(net, preprocessing), whole_task=task), sorted(missing))
    if lacking := [key for key in sorted(missing) if net.state_dict()[key].is_floating_point()]:
        raise ModelError(f"the weights do not cover its head; missing or misshapen: {abbreviate(lacking, 3)}")
    return whole_backbone(net, classes, preprocessing)


def _load_timm_format(config: dict[str, Any], weights: Path | None, size: int | None) -> Backbone:
    import timm

    from kiteray.models.loaders import timm_models

    name = config.get("architecture")
    if not isinstance(name, str) or ":" in name or not timm.is_model(name):
        raise ModelError(f"its config.json names the architecture {name!r}, which timm does not have")
    known = {each.name for each in fields(timm.models.PretrainedCfg)} - {"url", "file", "state_dict"}
    saved = config.get("pretrained_cfg") or config  # timm once wrote all of it at the top
    own = {key: value for key, value in saved.items() if key in known and value is not None}
    own |= {key: config[key] for key in ("num_classes",) if config.get(key) is not None}
    options = timm_models.architecture_options(config.get("model_args"))
    options |= {key: config[key] for key in ("global_pool",) if config.get(key) is not None}
    if side := side_of(options.get("img_size")):  # older exports kept the size of the model that they started from
        own["input_size"] = (3, side, side)
    if weights is None:
        return timm_models.build(name, size, own, None, **options)
    files = hub.shards(weights) or [weights]
    tensors = {key: tensor for file in files for key, tensor in read_checkpoint(file).tensors.items()}
    backbone = timm_models.from_checkpoint(name, None, own, tensors, None, **options)
    backbone.notes = [note for note in backbone.notes if not note.endswith("timm_model")]  # transformers' usual prefix
    if ignored := sorted((config.get("model_args") or {}).keys() - options.keys()):
        backbone.notes.append(f"its model_args {', '.join(ignored)} stayed out, being no part of an architecture")
    return backbone.at(size)


def _processor(source: ModelSource, base: ModelSource) -> Path:
    """Find the model's image processor. An adapter often has none of its own."""
    try:
        return repositories.file(source, PROCESSOR)
    except ModelError:
        if base is source:
            raise
        return repositories.file(base, PROCESSOR)


def _has_weights(folder: Path) -> bool:
    return any((folder / name).is_file() for name in WEIGHTS)


def _refuse_open_clip(source: ModelSource) -> None:
    try:
        repositories.pending_download(source, [OPEN_CLIP_CONFIG])
    except ModelError:
        return
    raise ModelError(f"it is an open_clip model; name it open_clip:{source.reference}")


@contextmanager
def quiet_transformers() -> Iterator[Any]:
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
