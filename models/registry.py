"""The built-in models, by name."""

from .base import ModelConfig
from .s2cp_config import S2CP_PREFIX
from .zoo.mshnet import MSHNetConfig
from .zoo.resunet import ResUNetConfig
from .zoo.rfonet import RFONetConfig
from .zoo.sctransnet import SCTransNetConfig

DEFAULT_MODEL = "rfonet"
MODELS: dict[str, type[ModelConfig]] = {
    "rfonet": RFONetConfig,
    "mshnet": MSHNetConfig,
    "sctransnet": SCTransNetConfig,
    f"{S2CP_PREFIX}rfonet": RFONetConfig,
    f"{S2CP_PREFIX}mshnet": MSHNetConfig,
    f"{S2CP_PREFIX}sctransnet": SCTransNetConfig,
    "resunet": ResUNetConfig,
}
