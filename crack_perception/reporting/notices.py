"""What a reader must know about a survey before trusting it, as sentences."""

from crack_perception.survey.records import SurveyMetadata

_NOT_CLEAN = "This survey does not show that there are no defects."


def list_warnings(metadata: SurveyMetadata, has_coverage: bool = True) -> list[str]:
    """Return the reasons why the survey is incomplete. They head every output."""
    warnings = []
    skipped_counts = metadata.skipped_frame_counts
    main_reason = f" Most often, {max(skipped_counts, key=skipped_counts.__getitem__)}." if skipped_counts else ""
    if not metadata.located_frame_count:
        warnings.append(f"Nothing counts as inspected: no frame was located on a surface.{main_reason} {_NOT_CLEAN}")
    elif not has_coverage:
        warnings.append(
            f"Nothing counts as inspected: no part of the surface was in {metadata.min_views} consecutive located "
            f"frames. {_NOT_CLEAN}"
        )
    elif metadata.skipped_frame_count > metadata.located_frame_count:
        frame_count = metadata.skipped_frame_count + metadata.located_frame_count
        warnings.append(f"Only {metadata.located_frame_count} of {frame_count} frames were located.{main_reason}")
    if metadata.is_recording_truncated:
        warnings.append("The recording was cut short, so the end of the flight is missing from this survey.")
    if metadata.unread_frame_count:
        warnings.append(
            f"{metadata.unread_frame_count} of the bag's {metadata.expected_frame_count} frames are missing from the "
            "survey: the replay was stopped, or they could not be read."
        )
    return [*warnings, *metadata.warnings]


def list_notes(metadata: SurveyMetadata) -> list[str]:
    """Return the skipped frames by reason, the corrections to the inputs, and the limits of the georeference."""
    notes = [
        f"{frame_count} frame{'s' if frame_count > 1 else ''} not located: {reason}."
        for reason, frame_count in metadata.skipped_frame_counts.items()
    ]
    notes += metadata.corrections
    if not metadata.georeference:
        notes.append(
            "No GPS fix could be used, so there is no GeoJSON. Positions are metres in the frame "
            f'"{metadata.map_frame}", and bearings are measured from its y axis.'
        )
    elif metadata.georeference.heading_error_rad is None:
        notes.append("The GPS track does not determine the map's heading, so its x axis is assumed to point east.")
    return notes
