"""Errors that the user can correct. The command line and the node report them without a traceback."""


class CrackPerceptionError(Exception):
    """The base class of this package's errors."""


class SettingError(CrackPerceptionError, ValueError):
    """A parameter or configuration value is invalid."""


class CheckpointError(CrackPerceptionError):
    """A model cannot be found or read."""


class BackendError(CrackPerceptionError):
    """A back end cannot run on this machine, or its outputs differ from the reference."""


class NoDeviceError(BackendError):
    """This machine lacks the hardware that a back end needs."""


class CacheError(BackendError):
    """A compiled graph cannot be written to the cache."""


class ImageError(CrackPerceptionError, ValueError):
    """An image, video or image message cannot be decoded."""


class LabelError(CrackPerceptionError):
    """A dataset's labels cannot be read."""


class BagError(CrackPerceptionError):
    """A bag cannot be read, or its topics are ambiguous."""


class SurveyError(CrackPerceptionError):
    """A survey directory cannot be created or read."""
