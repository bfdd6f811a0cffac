"""Migration of a training state from format 1 to format 2.

Format 2 renames tensors, and adds the feature adapters and the flag `is_batch_norm_frozen`. The network's parameters
keep their order and the adapters follow them, so optimizer moments, which are stored by index, need no migration.
"""

from torch import Tensor

from crack_perception.models.migrations import migrate_tensor_name

_RENAMED_PREFIXES = {
    "objective.patches.project.": "objective.patch_network.projection.",
    "objective.patches.crack_level": "objective.patch_network.crack_threshold",
    "objective.patches.": "objective.patch_network.",
}


def migrate_module_tensors(tensors: dict[str, Tensor], architecture: str) -> dict[str, Tensor]:
    """Rename the tensors of a format 1 state's modules."""
    return {_migrate_name(name, architecture): tensor for name, tensor in tensors.items()}


def _migrate_name(name: str, architecture: str) -> str:
    module_name, _, path = name.partition(".")
    if module_name == "network":
        return f"network.{migrate_tensor_name(path, architecture)}"
    if module_name == "average":
        return f"ema_network.{migrate_tensor_name(path, architecture)}"
    for old_prefix, new_prefix in _RENAMED_PREFIXES.items():
        if name.startswith(old_prefix):
            return new_prefix + name.removeprefix(old_prefix)
    return name
