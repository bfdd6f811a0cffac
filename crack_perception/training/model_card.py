"""The model card of a run: `config.model`, completed from the checkpoints that the run derives from."""

import re
from collections.abc import Iterable

from crack_perception.errors import CheckpointError
from crack_perception.models.checkpoint import Checkpoint, ModelCard
from crack_perception.models.defect_classes import DefectClass
from crack_perception.training.config import TrainingConfig

_UNSPECIFIED_LICENCE = ModelCard.model_fields["licence"].default


def resolve_model_card(config: TrainingConfig, stored_card: ModelCard | None) -> ModelCard:
    """Add to `config.model` the network, class definitions and data licences that it inherits.

    `stored_card` is that of the run being resumed, which no longer requires the file `start_from`.
    """
    card = config.model
    parent_cards = [stored_card] if stored_card else []
    if config.start_from:
        try:
            parent_cards.append(Checkpoint.open(config.start_from).card)
        except CheckpointError:
            if stored_card is None:
                raise
        if "network" not in card.model_fields_set:
            card = card.model_copy(update={"network": parent_cards[0].network})
    if config.teacher:
        parent_cards.append(Checkpoint.open(config.teacher).card)
    classes = tuple(_inherit_definition(defect_class, parent_cards) for defect_class in card.classes)
    licence = merge_licences(source.licence for source in (card, *parent_cards))
    return card.model_copy(update={"classes": classes, "licence": licence})


def merge_licences(licences: Iterable[str]) -> str:
    """Join `licences` with semicolons, omitting each clause whose comma-separated terms have all occurred before."""
    merged: list[str] = []
    covered_terms = {_UNSPECIFIED_LICENCE}
    for licence in licences:
        for clause in _split_outside_parentheses(licence, ";"):
            terms = set(_split_outside_parentheses(clause, ","))
            if not terms <= covered_terms:
                merged.append(clause)
                covered_terms |= terms
    return "; ".join(merged) or _UNSPECIFIED_LICENCE


def _split_outside_parentheses(text: str, separator: str) -> list[str]:
    return re.split(rf"{separator}\s*(?![^(]*\))", text)


def _inherit_definition(defect_class: DefectClass, parent_cards: Iterable[ModelCard]) -> DefectClass:
    """Replace an assumed geometry with a parent's declaration for the same name."""
    if not defect_class.is_assumed:
        return defect_class
    declared = (
        parent_class
        for card in parent_cards
        for parent_class in card.classes
        if parent_class.name == defect_class.name and not parent_class.is_assumed
    )
    return next(declared, defect_class)
