"""Transforms for skewed data, scalers, and outlier detection."""

from gpuclust.preprocessing._closed_form import (
    ArcsineTransformer,
    LogTransformer,
    ReciprocalTransformer,
    SqrtTransformer,
)
from gpuclust.preprocessing._normalizer import Normalizer
from gpuclust.preprocessing._outliers import OutlierScreen, robust_z_scores, screen_outliers
from gpuclust.preprocessing._power import PowerTransformer
from gpuclust.preprocessing._quantile import QuantileTransformer
from gpuclust.preprocessing._quantile_normalizer import QuantileNormalizer
from gpuclust.preprocessing._range import MeanRangeScaler, MinMaxScaler
from gpuclust.preprocessing._robust import RobustScaler
from gpuclust.preprocessing._standard import StandardScaler
from gpuclust.preprocessing._suggestion import TransformSuggestion, suggest_transform

__all__ = [
    "ArcsineTransformer",
    "LogTransformer",
    "MeanRangeScaler",
    "MinMaxScaler",
    "Normalizer",
    "OutlierScreen",
    "PowerTransformer",
    "QuantileNormalizer",
    "QuantileTransformer",
    "ReciprocalTransformer",
    "RobustScaler",
    "SqrtTransformer",
    "StandardScaler",
    "TransformSuggestion",
    "robust_z_scores",
    "screen_outliers",
    "suggest_transform",
]
