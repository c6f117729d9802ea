"""Elementary functions on lanes, in both precisions, from the few primitives that every target has.

Each reduces its argument to a short interval and sums a Taylor series there. In single precision the series is
replaced by a shorter polynomial that matches it at the interval's Chebyshev points. Errors are a few units in the last
place (absolute for `cos`), and infinities and NaN come out as they do in NumPy.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from dpcli.jit.lanes import Lane, Value, floor, fma, intrinsic, is_finite, maximum, minimum, number, select
from dpcli.jit.memory import parameter
from dpcli.jit.trace import F32, F64, I32, I64

INTEGER_OF = {F32: I32, F64: I64}
FRACTION_BITS = {F32: 23, F64: 52}
EXPONENT_BIAS = {F32: 127, F64: 1023}
PI_REMAINDER = 1.2246467991473532e-16
LN2_REMAINDER = 2.3190468138462996e-17
ERFC_CENTRE = 3.75

SINE = tuple((-1) ** k / math.factorial(2 * k + 3) for k in range(10))
COSINE = tuple((-1) ** k / math.factorial(2 * k + 2) for k in range(10))
EXPONENTIAL = tuple(1 / math.factorial(k + 2) for k in range(12))
ARTANH = tuple(1 / (2 * k + 3) for k in range(10))
ARCTAN = tuple((-1) ** k / (2 * k + 3) for k in range(20))


@cache
def _shortened(series: tuple[float, ...], low: float, high: float, terms: int) -> list[float]:
    points = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(terms) + 0.5) / terms)
    return np.linalg.solve(np.vander(points, increasing=True), np.polyval(series[::-1], points)).tolist()


def _series(x: Lane, series: tuple[float, ...], low: float, high: float, single_terms: int) -> Lane:
    coefficients: Sequence[float] = _shortened(series, low, high, single_terms) if x.kind == F32 else series
    result = number(coefficients[-1], x.kind)
    for coefficient in coefficients[-2::-1]:
        result = fma(result, x, coefficient)
    return result


def _reduce(x: Lane, period: float, remainder: float) -> tuple[Lane, Lane]:
    """x less the nearest multiple k of `period + remainder`, and an integer whose low bits are those of k."""
    shifter = 1.5 * 2 ** FRACTION_BITS[x.kind]
    shifted = fma(x, 1 / period, shifter)
    multiple = shifted - shifter
    leading = float(np.float32(period)) if x.kind == F32 else period
    rest = fma(multiple, leading - period - remainder, fma(multiple, -leading, x))
    integer = INTEGER_OF[x.kind]
    return rest, shifted.bits_as(integer) - number(shifter, x.kind).bits_as(integer)


def _negated_if_odd(x: Lane, count: Lane) -> Lane:
    return (x.bits_as(count.kind) ^ (count << (31 if x.kind == F32 else 63))).bits_as(x.kind)


def _small_sine(r: Lane) -> Lane:
    return fma(-r * (r * r), _series(r * r, SINE, 0, 2.47, 4), r)


def sin(x: Lane) -> Lane:
    r, half_turns = _reduce(x, math.pi, PI_REMAINDER)
    return _negated_if_odd(_small_sine(r), half_turns)


def cos(x: Lane) -> Lane:
    r, half_turns = _reduce(x, math.pi, PI_REMAINDER)
    return _negated_if_odd(fma(-(r * r), _series(r * r, COSINE, 0, 2.47, 5), 1), half_turns)


def tan(x: Lane) -> Lane:
    r, quarter_turns = _reduce(x, math.pi / 2, PI_REMAINDER / 2)
    return select((quarter_turns & 1) == 0, _small_sine(r) / cos(r), -cos(r) / _small_sine(r))


def _exponential_parts(x: Lane) -> tuple[Lane, Lane, Lane]:
    """e^x is (1 + first) * second * third. Two factors let the result overflow and underflow by itself."""
    limit = 1.2 * EXPONENT_BIAS[x.kind]
    r, doublings = _reduce(maximum(-limit, minimum(limit, x)), math.log(2), LN2_REMAINDER)
    biased = doublings + 2 * EXPONENT_BIAS[x.kind]
    second, third = ((part << FRACTION_BITS[x.kind]).bits_as(x.kind) for part in (biased >> 1, biased - (biased >> 1)))
    return fma(r * r, _series(r, EXPONENTIAL, -0.35, 0.35, 5), r), second, third


def exp(x: Lane) -> Lane:
    first, second, third = _exponential_parts(x)
    return fma(first, second, second) * third


def _expm1(x: Lane) -> Lane:
    first, second, third = _exponential_parts(x)
    return select(abs(x) < 1, fma(first, second * third, second * third - 1), exp(x) - 1)


def log(x: Lane) -> Lane:
    fraction_bits, integer = FRACTION_BITS[x.kind], INTEGER_OF[x.kind]
    tiny = x < 2.0 ** (1 - EXPONENT_BIAS[x.kind])
    bits = select(tiny, x * 2.0**fraction_bits, x).bits_as(integer)
    root_half, one = (number(value, x.kind).bits_as(integer) for value in (math.sqrt(0.5), 1.0))
    centred = bits + (one - root_half)
    mantissa = ((centred & (2**fraction_bits - 1)) + root_half).bits_as(x.kind)
    exponent = (centred >> fraction_bits).to(I32).to(x.kind) - EXPONENT_BIAS[x.kind]
    s = (mantissa - 1) / (mantissa + 1)
    small = 2 * fma(s * (s * s), _series(s * s, ARTANH, 0, 0.0295, 3), s)
    result = fma(select(tiny, exponent - fraction_bits, exponent), math.log(2), small)
    special = select(x == 0, -math.inf, select(x > 0, x, math.nan))
    return select((x > 0) & (x < math.inf), result, special)


def log10(x: Lane) -> Lane:
    result = log(x) / math.log(10)
    whole = rint(result)
    return select(abs(result - whole) <= abs(whole) * 2.0 ** -FRACTION_BITS[x.kind], whole, result)


def sqrt(x: Lane) -> Lane:
    return intrinsic("sqrt", x)


def rint(x: Lane) -> Lane:
    return intrinsic("roundeven", x)


def fixed_power(x: Lane, exponent: float) -> Lane:
    """A small whole or half exponent is compiled in, as products and a square root."""
    if abs(exponent) <= 64 and 2 * exponent == round(2 * exponent):
        whole, half = divmod(abs(round(2 * exponent)), 2)
        result, square = sqrt(x) if half else number(1, x.kind), x
        while whole:
            result, square, whole = result * square if whole % 2 else result, square * square, whole // 2
        return result if exponent >= 0 else 1 / result
    y = parameter(exponent, x.kind, use=("exponent", x.text, exponent))
    return power(x, y) if exponent == np.floor(exponent) else exp(y * log(x))


def power(x: Lane, y: Lane) -> Lane:
    size = exp(y * log(abs(x)))
    whole_y = y == floor(y)
    size = select(whole_y & (y > 0) & (x == floor(x)), rint(size), size)  # 2^k must equal 8, not nearly
    negative = select(whole_y, select(y * 0.5 == floor(y * 0.5), size, -size), math.nan)
    return select((y == 0) | (x == 1), 1, select(x < 0, negative, size))


def atan2(y: Lane, x: Lane) -> Lane:
    steep = abs(y) > abs(x)
    small, large = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    ratio = select(small == large, (large > 0).to(x.kind), small / large)
    far = ratio > math.sqrt(2) - 1
    t = select(far, (ratio - 1) / (ratio + 1), ratio)
    angle = fma(-t * (t * t), _series(t * t, ARCTAN, 0, 0.172, 5), t)
    angle = select(far, angle + math.pi / 4, angle)
    angle = select(steep, math.pi / 2 - angle, angle)
    return intrinsic("copysign", select(intrinsic("copysign", 1, x) < 0, math.pi - angle, angle), y)


def atan(x: Lane) -> Lane:
    return atan2(x, number(1, x.kind))


def asin(x: Lane) -> Lane:
    return atan2(x, sqrt((1 - x) * (1 + x)))


def acos(x: Lane) -> Lane:
    return atan2(sqrt((1 - x) * (1 + x)), x)


def sinh(x: Lane) -> Lane:
    grown = _expm1(abs(x))
    return intrinsic("copysign", select(is_finite(grown), 0.5 * (grown + grown / (grown + 1)), grown), x)


def cosh(x: Lane) -> Lane:
    grown = exp(abs(x))
    return 0.5 * (grown + 1 / grown)


def tanh(x: Lane) -> Lane:
    shrunk = _expm1(-2 * abs(x))
    return intrinsic("copysign", shrunk / (shrunk + 2), x)


@cache
def _scaled_tail(terms: int) -> list[float]:
    """(1 + 2x) exp(x^2) erfc(x) in powers of t = (x - ERFC_CENTRE) / (x + ERFC_CENTRE), in which it is smooth for all
    x >= 0 (Shepherd and Laframboise)."""
    from scipy.special import erfcx

    t = np.cos(np.pi * (np.arange(terms) + 0.5) / terms)
    x = ERFC_CENTRE * (1 + t) / (1 - t)
    return np.linalg.solve(np.vander(t, increasing=True), (1 + 2 * x) * erfcx(x)).tolist()


def erfc(x: Lane) -> Lane:
    size = minimum(30, abs(x))
    t, coefficients = (size - ERFC_CENTRE) / (size + ERFC_CENTRE), _scaled_tail(11 if x.kind == F32 else 24)
    scaled = number(coefficients[-1], x.kind)
    for coefficient in coefficients[-2::-1]:
        scaled = fma(scaled, t, coefficient)
    square = size * size
    tail = scaled / fma(size, 2, 1) * (1 - fma(size, size, -square)) * exp(-square)
    return select(x < 0, 2 - tail, select(x == 0, 1, tail))


def hypot(x: Lane, y: Lane) -> Lane:
    return sqrt(x * x + y * y)


def sign(x: Lane) -> Lane:
    return select(x > 0, 1, select(x < 0, -1, x))


def modulo(x: Lane, y: Lane) -> Lane:
    rest = fma(-floor(x / y), y, x)
    return select(rest * y < 0, rest + y, rest)  # the quotient was rounded up to a whole number


def wrap(x: Lane, low: Lane, high: Lane) -> Lane:
    wrapped = fma(floor((x - low) * (1 / (high - low))), low - high, x)
    if x.kind == F32:  # only sweeps use it, and a node's neighbours do not mind a rounding error at the seam
        return wrapped
    return select((wrapped >= high) | (wrapped < low), low, wrapped)


def scramble(key: Lane) -> Lane:
    """32 well-mixed bits from any 32 (Wellons's lowbias32 constants)."""
    key = (key ^ (key >> 16)) * 0x7FEB352D
    key = (key ^ (key >> 15)) * 0x846CA68B
    return key ^ (key >> 16)


def uniform(key: Lane, stream: Value) -> Lane:
    """A real in [0, 1) that depends on nothing but two 32-bit integers."""
    return number(scramble(key + number(stream, I32) * 0x9E3779B9) >> 8) * 2.0**-24
