"""Determinantal point processes, and the band selection of DPP attention."""

from gridood.dpp.bands import can_capture_logdet, choose_band, fit_gates, rank_bands
from gridood.dpp.kernel import REFERENCE_LOCATIONS, dpp_kernel, dpp_kernel_of_chunks, kernel_scale
from gridood.dpp.process import DPP
from gridood.dpp.select import FeatureSelection, select, select_ex

__all__ = [
    "DPP",
    "REFERENCE_LOCATIONS",
    "FeatureSelection",
    "can_capture_logdet",
    "choose_band",
    "dpp_kernel",
    "dpp_kernel_of_chunks",
    "fit_gates",
    "kernel_scale",
    "rank_bands",
    "select",
    "select_ex",
]
