"""Migration of tensor names from checkpoint format 1 to format 2. Does not import torch.

Format 2 renames module attributes only. Shapes, values and the order of parameter registration are the same, so
optimiser moments that are stored by index stay valid.
"""

import re

# (pattern of the parent module's path in format 1, {format 1 attribute: format 2 attribute}), children before parents.
_RENAMED_ATTRIBUTES = {
    "auxcoformer": (
        (r"backbone\.stages\.\d+\.1\.", {"steps": "bottlenecks"}),
        (r"detection\.(?:top_down|bottom_up)\.\d+\.", {"steps": "bottlenecks"}),
        (r"detection\.", {"skips": "laterals", "narrow": "reductions", "widen": "downsamples"}),
        (r"restoration\.stages\.\d+\.\d+\.", {"after_attention": "attn_proj", "after_gate": "ffn_proj"}),
        (r"restoration\.", {"skips": "laterals", "narrow": "reductions", "hand_back": "downsample"}),
        (r"mask_head\.", {"detail": "patch_embed", "skip": "lateral", "draw": "predictor"}),
        (
            r"restored_head\.",
            {
                "quarter": "quarter_residual",
                "detail": "patch_embed",
                "surroundings": "local_context",
                "overall": "global_context",
                "mix": "fuse",
                "hidden_share": "occlusion",
                "veil": "dehaze",
            },
        ),
    ),
    "pcdetr": (
        (r"embed\.detail\.", {"gather": "downsample"}),
        (r"embed\.", {"project": "projection"}),
        (r"(?:encoder\.layers|decoder)\.\d+\.\w+\.", {"add": "residual", "relate": "relation_proj"}),
        (r"encoder\.layers\.\d+\.", {"attend": "self_attn"}),
        (r"decoder\.\d+\.", {"compare": "self_attn", "look": "cross_attn"}),
        (r"(?:propose|classify)\.", {"votes": "linear"}),
        (
            "",
            {
                "embed": "embedding",
                "box": "box_head",
                "propose": "proposal_head",
                "classify": "class_head",
                "describe": "query_state_proj",
            },
        ),
    ),
}


def migrate_tensor_name(name: str, architecture: str) -> str:
    """Convert a tensor's or submodule's path within a network to format 2. A format 2 path is returned unchanged."""
    for parent_pattern, new_attributes in _RENAMED_ATTRIBUTES[architecture]:
        if match := re.fullmatch(rf"({parent_pattern})(\w+)(.*)", name):
            parent, attribute, remainder = match.groups()
            name = parent + new_attributes.get(attribute, attribute) + remainder
    return name
