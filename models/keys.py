"""Names that other packages refer to. This module does not import PyTorch."""

MODEL_NAME_KEY = "model.name"
SCHEDULE_KEY = "model.schedule"
CLASSICAL_MODEL_NAMES = ("tophat", "mpcm")
