"""Transfer of weights between networks whose class lists differ."""

from collections.abc import Sequence

from torch import Tensor

from crack_perception.models.defect_classes import normalize_class_name
from crack_perception.models.network import Network


def match_classes(class_names: Sequence[str], source_names: Sequence[str]) -> dict[int, int]:
    """Map each index in `class_names` to the index of the same class in `source_names`, where there is one.

    An identical name takes precedence over another spelling ("Potholes" for "pothole").
    """
    exact_ids = {name: class_id for class_id, name in enumerate(source_names)}
    normalized_ids = {normalize_class_name(name): class_id for name, class_id in exact_ids.items()}
    source_ids = [exact_ids.get(name, normalized_ids.get(normalize_class_name(name))) for name in class_names]
    return {class_id: source_id for class_id, source_id in enumerate(source_ids) if source_id is not None}


def remap_class_rows(
    source: Network, source_names: Sequence[str], target: Network, class_names: Sequence[str]
) -> dict[str, Tensor]:
    """Return the state dict of `source`, with its output layers rearranged for `class_names`.

    The rows of a class that `source` does not have come from `target`, a network for `class_names`.
    """
    tensors, target_tensors = dict(source.state_dict()), target.state_dict()
    source_ids = match_classes(class_names, source_names)
    for name, offset in source.get_class_row_offsets().items():
        source_rows, rows = tensors[name], target_tensors.get(name)
        if rows is None or rows.shape[1:] != source_rows.shape[1:]:
            continue
        rows = rows.clone()
        rows[:offset] = source_rows[:offset]  # box regression
        rows[offset + len(class_names) :] = source_rows[offset + len(source_names) :]  # background
        for class_id, source_id in source_ids.items():
            rows[offset + class_id] = source_rows[offset + source_id]
        tensors[name] = rows
    return tensors
