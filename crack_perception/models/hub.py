"""Backbones whose weights come from the Hugging Face hub."""

import logging
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from torch import nn

from crack_perception.errors import CheckpointError

_log = logging.getLogger(__name__)
_WEIGHTS_FILENAME = "model.safetensors"


def create_timm_model(name: str, pretrained: bool, **options: Any) -> nn.Module:
    """Create the timm model `name`. Makes no network request if its weights are already cached."""
    weights_path = _fetch_weights(f"timm/{name}") if pretrained else None
    try:
        return timm.create_model(name, pretrained, pretrained_cfg_overlay={"file": weights_path}, **options)
    except SafetensorError as error:
        cache_directory = Path(str(weights_path)).parents[2]
        raise CheckpointError(
            f"the cached weights of {name} are damaged; delete {cache_directory} to download them again"
        ) from error


def _fetch_weights(repository: str) -> str:
    """Return the local path of the repository's weights, downloading them if they are not cached."""
    if isinstance(cached_path := try_to_load_from_cache(repository, _WEIGHTS_FILENAME), str):
        return cached_path
    _log.info("Downloading %s from the Hugging Face hub; this happens once", repository)
    try:
        return hf_hub_download(repository, _WEIGHTS_FILENAME)
    except Exception as error:  # huggingface_hub propagates its HTTP library's exceptions
        raise CheckpointError(
            f"this model needs {repository} from the Hugging Face hub, which could not be downloaded "
            f"({type(error).__name__}). Run `crack-perception export --format cache --model MODEL` once while online"
        ) from error


def freeze_as_buffers(network: nn.Module) -> None:
    """Turn all of the network's tensors into non-persistent buffers, which optimisers and checkpoints exclude."""
    for module in network.eval().modules():
        for name, tensor in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
            delattr(module, name)
            module.register_buffer(name, tensor.detach(), persistent=False)
        if isinstance(module, nn.BatchNorm2d):
            # Eval mode still uses the running statistics, but load_state_dict no longer expects them.
            module.track_running_stats = False
