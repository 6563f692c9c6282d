"""The report's sections on the models' behavior and on the datasets."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from orchestrator.analysis.tables import build_integer_cell, build_metric_cell, format_metric_definitions
from orchestrator.analysis.units import UNITS
from orchestrator.data.fingerprint import Fingerprint
from orchestrator.fileio.table_formats import Cell, Row
from orchestrator.reporting import spectra
from orchestrator.reporting.diagnostics_schema import (
    AREA_RANGES,
    DEFAULT_THRESHOLD_INDEX,
    NOISE_LEVELS,
    Diagnostics,
    DomainSpectra,
    ModelDiagnostics,
    ScoredModelDiagnostics,
    SizeGroup,
)
from orchestrator.reporting.page import NARROW_PANEL_INCHES, RFONET_PAPER, Section

# The centers of the bins.
_FREQUENCIES = (np.arange(spectra.RADIAL_BIN_COUNT) + 0.5) / spectra.RADIAL_BIN_COUNT / 2
_CONGRUENCIES = (np.arange(spectra.CONGRUENCY_BIN_COUNT) + 0.5) / spectra.CONGRUENCY_BIN_COUNT
_ERF_FRACTION = 0.9
_ERF_DYNAMIC_RANGE = 1e4
_LABEL_WIDTH = 44


def build_model_sections(diagnostics: Diagnostics | None) -> list[Section]:
    if diagnostics is None:
        note = "These sections are left out, because the datasets were not found. Pass their paths with --data."
        return [Section("Model diagnostics", note)]
    split = "test" if diagnostics.split == "test" else "validation"
    sample_note = f"Measured with one model per candidate, on {diagnostics.frame_count} {split} frames."
    scored_models = diagnostics.scored_models
    erf_models = [model for model in diagnostics.models if np.any(model.erf)]
    sections = []
    if scored_models:
        sections.append(_build_threshold_section(scored_models, sample_note))
        if any(model.size_groups for model in scored_models):
            sections.append(_build_size_section(scored_models, sample_note))
        sections.append(_build_noise_section(scored_models, sample_note))
    if erf_models:
        sections.append(_build_erf_section(erf_models))
    if scored_models and scored_models[0].overlays:
        note = (
            f"Predictions of {scored_models[0].label}. Red: detected target. Blue: missed target. "
            "Yellow: false alarm. Frames with errors come first."
        )
        sections.append(Section("Hits, misses and false alarms", note, frames=scored_models[0].overlays))
    return sections


def _wrap_label(label: str) -> str:
    """Return `label` in several lines. It is not truncated, since candidates may differ only in their last value."""
    return textwrap.fill(label, _LABEL_WIDTH)


def _build_threshold_section(models: Sequence[ScoredModelDiagnostics], sample_note: str) -> Section:
    section = Section(
        "Detections and false alarms by threshold",
        f"{sample_note} Each dot is one threshold on the predicted probability, and the large dot is 0.5. The left "
        "plot is the receiver operating characteristic (ROC) of the pixels. "
        f"{format_metric_definitions(['pd', 'fa'])}",
    )
    with section.add_plot(2) as (pixel_axes, target_axes):
        for model in models:
            _plot_threshold_curve(pixel_axes, model.fpr, model.tpr, model.label)
            _plot_threshold_curve(target_axes, model.fa, model.pd, model.label)
        for axes in (pixel_axes, target_axes):
            axes.set_xscale("symlog", linthresh=10)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.set(xlim=(-1, 1e4))
        pixel_axes.set(xlabel="false positive rate, per million", ylabel="true positive rate, %", title="Pixels (ROC)")
        target_axes.set(xlabel="Fa, per million", ylabel="Pd, %", title="Targets")
        pixel_axes.legend(loc="lower right")
    return section


def _plot_threshold_curve(axes: Axes, false_rates: Sequence[float], true_rates: Sequence[float], label: str) -> None:
    x, y = 1e6 * np.array(false_rates), 100 * np.array(true_rates)
    [line] = axes.plot(x, y, ".-", label=_wrap_label(label))
    axes.plot(x[DEFAULT_THRESHOLD_INDEX], y[DEFAULT_THRESHOLD_INDEX], "o", color=line.get_color())


def _build_size_section(models: Sequence[ScoredModelDiagnostics], sample_note: str) -> Section:
    rows = [_build_size_row(model.label, group) for model in models for group in model.size_groups]
    note = f"{sample_note} IoU is computed in a window around each target."
    return Section("Scores by target size", note, rows, "sizes")


def _build_size_row(label: str, group: SizeGroup) -> Row:
    min_area, max_area = AREA_RANGES.get(group.area_label, (None, None))
    return {
        "model": label,
        "area in pixels": Cell(group.area_label, {"min_area_pixels": min_area, "max_area_pixels": max_area}),
        "targets": build_integer_cell("targets", group.target_count),
        UNITS["pd"].heading: build_metric_cell("pd", group.pd),
        UNITS["iou"].heading: build_metric_cell("iou", group.iou),
    }


def _build_noise_section(models: Sequence[ScoredModelDiagnostics], sample_note: str) -> Section:
    note = (
        f"{sample_note} Gaussian noise with standard deviation σ, on a scale of 0 to 255, is added to the frames. "
        "IoU is in %. The parameter contribution ratio (PCR) is that IoU per million parameters."
    )
    return Section("Robustness to noise", note, [_build_noise_row(model) for model in models], "noise")


def _build_noise_row(model: ScoredModelDiagnostics) -> Row:
    row: dict[str, str | Cell] = {"model": model.label}
    for level, iou in zip((0, *NOISE_LEVELS), model.noise_ious, strict=True):
        pcr = 100 * iou / (model.params / 1e6)
        row[f"IoU, σ={level}"] = build_metric_cell("iou", iou, f"iou_sigma_{level}")
        row[f"PCR, σ={level}"] = Cell(f"{pcr:.1f}", {f"pcr_sigma_{level}": pcr})
    return row


def _build_erf_section(models: Sequence[ModelDiagnostics]) -> Section:
    section = Section(
        "Effective receptive fields (ERFs)",
        "The ERF is the magnitude of the gradient of the output at a target's center with respect to each input "
        f"pixel, preprocessing included, as in Definition 2 of {RFONET_PAPER}. Brightness is logarithmic. A circle of "
        f"the given radius contains {_ERF_FRACTION:.0%} of the total.",
    )
    erfs = [np.array(model.erf) for model in models]
    max_value = max(erf.max() for erf in erfs)
    min_value = max_value / _ERF_DYNAMIC_RANGE
    half_size = spectra.WINDOW_SIZE // 2
    extent = (-half_size, half_size, half_size, -half_size)
    with section.add_plot(len(models), (2.8, 2.9)) as panels:
        for axes, model, erf in zip(panels, models, erfs, strict=True):
            axes.imshow(erf.clip(min=min_value), "magma", LogNorm(min_value, max_value), extent=extent)
            radius = spectra.compute_erf_radius(erf, _ERF_FRACTION)
            axes.set_title(f"{_wrap_label(model.label)}\nradius {radius:.0f} pixels", size=8)
    with section.add_plot() as (axes,):
        for model, erf in zip(models, erfs, strict=True):
            axes.plot(_FREQUENCIES, spectra.compute_radial_spectrum(erf), label=_wrap_label(model.label))
        axes.set(xlabel="cycles per pixel", ylabel="amplitude", title="Radial spectrum of the ERF")
        axes.legend()
    return section


def build_dataset_section(fingerprint: Fingerprint, domains: Mapping[str, DomainSpectra]) -> Section:
    areas = " / ".join(f"{area:.3g}" for area in fingerprint.target_area)
    ratios = " / ".join(f"{ratio:.3g}" for ratio in fingerprint.signal_to_clutter)
    note = (
        f"At the 10th / 50th / 90th percentile, the training targets have areas of {areas} pixels, and "
        f"signal-to-clutter ratios of {ratios}. That ratio is a target's contrast divided by the standard deviation of "
        "the background around it. Frequency band s is the octave that is resolved after pooling by 2^s (schedule "
        "level s) but not by 2^(s+1); the last band has all lower frequencies too."
    )
    if domains:
        note += " Phase congruency is near 1 where all scales are in phase, as on an edge or a spot."
    section = Section("Dataset statistics", note)
    with section.add_plot(3 if domains else 1, NARROW_PANEL_INCHES) as panels:
        _plot_band_energies(panels[0], fingerprint)
        if domains:
            _plot_domain_spectra(panels[1], panels[2], domains)
    return section


def _plot_band_energies(axes: Axes, fingerprint: Fingerprint) -> None:
    bands = np.arange(len(fingerprint.target_energy))
    axes.bar(bands - 0.2, fingerprint.target_energy, 0.4, label="target masks")
    axes.bar(bands + 0.2, fingerprint.clutter_energy, 0.4, label="frames")
    axes.set(xlabel="frequency band (0 is the highest)", ylabel="fraction of energy", title="Spectral energy")
    axes.legend()


def _plot_domain_spectra(amplitude_axes: Axes, phase_axes: Axes, domains: Mapping[str, DomainSpectra]) -> None:
    for name, domain in domains.items():
        amplitude_axes.plot(_FREQUENCIES, np.clip(domain.amplitude, 1e-6, None), label=_wrap_label(name))
        phase_axes.plot(_CONGRUENCIES, domain.congruency)
    amplitude_axes.set_yscale("log")
    # The default formatters of a log scale write math text, which the plot style turns off.
    amplitude_axes.yaxis.set_major_formatter("{x:g}")
    amplitude_axes.yaxis.set_minor_formatter("")
    amplitude_axes.set(xlabel="cycles per pixel", title="Amplitude spectrum")
    amplitude_axes.legend()
    phase_axes.set(xlabel="phase congruency", ylabel="fraction of pixels", title="Phase congruency")
