"""Each demand's distribution of latency, in memory that does not grow with the packet count."""

from __future__ import annotations

import numpy as np

from graphs.jit import Floats, Indices, Struct, kernel, wide
from graphs.jit.vectors import as_bits

COUNT, REFERENCE, INVERSE_UNIT, SUM, SUM_OF_SQUARES, MAXIMUM = range(6)
RECORD_WORDS = 6
"""The sums and the maximum are of deviations from the reference, the demand's first latency.
It is capped at twice the demand's least possible latency, in case the first is an outlier."""

MANTISSA_BITS = 5
BUCKETS_PER_OCTAVE = 2**MANTISSA_BITS
NEGATIVE_OCTAVES = 8
POSITIVE_OCTAVES = 24
ZERO_BUCKET = NEGATIVE_OCTAVES * BUCKETS_PER_OCTAVE
BUCKET_COUNT = ZERO_BUCKET + POSITIVE_OCTAVES * BUCKETS_PER_OCTAVE


class LatencyStatistics(Struct):
    """Moments, and a histogram with logarithmic buckets on both sides of the reference.

    A bucket is at most 1/32 as wide as its distance from the reference plus one unit, and a unit
    is 1/256 of the reference. So a wait of microseconds is resolved on a path of milliseconds.
    """

    records: Floats
    histograms: Indices
    min_unit: float

    def __init__(self, least_latencies: Floats, max_deviation: float) -> None:
        demand_count = len(least_latencies)
        super().__init__(
            records=np.zeros(RECORD_WORDS * demand_count),
            histograms=np.zeros(BUCKET_COUNT * demand_count, np.uint32),
            min_unit=max_deviation / 2**POSITIVE_OCTAVES,
        )
        self._get_column(REFERENCE)[:] = 2 * np.nan_to_num(least_latencies)

    def get_counts(self) -> Floats:
        return self._get_column(COUNT)

    def compute_means(self) -> Floats:
        return self._get_column(REFERENCE) + self._compute_mean_of(SUM)

    def compute_standard_deviations(self) -> Floats:
        variances = self._compute_mean_of(SUM_OF_SQUARES) - self._compute_mean_of(SUM) ** 2
        return np.sqrt(np.maximum(variances, 0))

    def compute_quantiles(self, probability: float) -> Floats:
        quantiles = np.full(len(self.get_counts()), np.nan)
        self._write_quantiles(probability, quantiles)
        return quantiles

    def _get_column(self, field: int) -> Floats:
        return self.records[field::RECORD_WORDS]

    def _compute_mean_of(self, field: int) -> Floats:
        counts = self.get_counts()
        return self._get_column(field) / np.where(counts > 0, counts, np.nan)

    @kernel
    def _write_quantiles(self, probability: float, out: Floats) -> None:
        for demand in range(len(out)):
            record = self.records[RECORD_WORDS * demand :]
            if record[COUNT] == 0:
                continue
            counts = self.histograms[BUCKET_COUNT * demand :]
            rank = probability * record[COUNT]
            bucket = 0
            while rank > counts[bucket]:
                rank -= counts[bucket]
                bucket += 1
            low = _get_lower_edge(bucket) / record[INVERSE_UNIT]
            high = min(_get_lower_edge(bucket + 1) / record[INVERSE_UNIT], record[MAXIMUM])
            if bucket == BUCKET_COUNT - 1:  # which also holds all greater deviations
                high = record[MAXIMUM]
            out[demand] = record[REFERENCE] + low + (high - low) * rank / counts[bucket]


@kernel(inline=True)
def record_latency(
    records: Floats, histograms: Indices, min_unit: float, demand: int, latency: float
) -> None:
    """Add to the fields of a `LatencyStatistics`, which the caller keeps in registers."""
    row = RECORD_WORDS * demand
    if records[wide(row + COUNT)] == 0:
        reference = min(latency, records[wide(row + REFERENCE)])
        records[wide(row + REFERENCE)] = reference
        records[wide(row + INVERSE_UNIT)] = 1 / max(reference / 2**NEGATIVE_OCTAVES, min_unit)
    deviation = latency - records[wide(row + REFERENCE)]
    records[wide(row + COUNT)] += 1
    records[wide(row + SUM)] += deviation
    records[wide(row + SUM_OF_SQUARES)] += deviation * deviation
    records[wide(row + MAXIMUM)] = max(records[wide(row + MAXIMUM)], deviation)
    # A float's exponent and leading mantissa bits are a piecewise linear logarithm.
    magnitude = 1 + abs(deviation) * records[wide(row + INVERSE_UNIT)]
    distance = (as_bits(magnitude) - as_bits(1.0)) >> (52 - MANTISSA_BITS)
    bucket = ZERO_BUCKET + (distance ^ (as_bits(deviation) >> 63))
    histograms[wide(BUCKET_COUNT * demand + min(max(bucket, 0), BUCKET_COUNT - 1))] += 1


@kernel(inline=True)
def _get_lower_edge(bucket: int) -> float:
    """The least deviation in a bucket, in units."""
    octave, step = divmod(abs(bucket - ZERO_BUCKET), BUCKETS_PER_OCTAVE)
    magnitude = 2.0**octave * (1 + step / BUCKETS_PER_OCTAVE) - 1
    return magnitude if bucket >= ZERO_BUCKET else -magnitude
