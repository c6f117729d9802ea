"""Graphs as C99 in single precision. Rounding and comparing are written out, so that a table needs no maths library."""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from dpcli.expr.operations import Array
from dpcli.expr.source import ARITHMETIC, COMPARISONS, LEAST_TUBE, NEAREST, Source

_TYPES = {"float32": "float", "int16": "int16_t", "int8": "int8_t"}
_LIBRARY = "sin cos tan asin acos atan sinh cosh tanh exp log log10 sqrt erfc"
_NEEDS = {"wrap": ["floor"], "ceil": ["floor"], "round": ["floor"], NEAREST: ["floor", "round"]}
_NEEDS[LEAST_TUBE] = _NEEDS[NEAREST]
_ENTRIES_A_LINE = 12

# Each comes after those that it calls; @ stands for the prefix.
_HELPERS = {
    "floor": """
static float @floor(float x)
{
    float whole;
    if (!(x > -8388608.0f && x < 8388608.0f)) return x;
    whole = (float)(long)x;
    return whole > x ? whole - 1.0f : whole;
}
""",
    "round": """
/* To the nearest whole number, and to the even one at a tie. */
static float @round(float x)
{
    const float below = @floor(x), rest = x - below;
    return rest > 0.5f || (rest == 0.5f && ((long)below & 1)) ? below + 1.0f : below;
}
""",
    "min": "\nstatic float @min(float a, float b) { return a < b || a != a ? a : b; }\n",
    "max": "\nstatic float @max(float a, float b) { return a > b || a != a ? a : b; }\n",
    "mod": """
static float @mod(float a, float b)
{
    const float rest = fmodf(a, b);
    return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}
""",
    "wrap": """
static float @wrap(float x, float low, float high)
{
    const float wrapped = x - (high - low) * @floor((x - low) / (high - low));
    return wrapped >= high || wrapped < low ? low : wrapped;
}
""",
    "place": """
/* An index as a whole number, or -1 if it is not one of 0 to size - 1. */
static long @place(float x, long size)
{
    return x >= 0.0f && x < (float)size && x == (float)(long)x ? (long)x : -1;
}
""",
    "rank": """
/* Where x lies among increasing points, counted in positions. */
static float @rank(float x, const float *points, long count)
{
    long below = 0, above = count - 1;
    float share;
    while (above - below > 1) {
        const long middle = below + (above - below) / 2;
        if (points[middle] <= x) below = middle; else above = middle;
    }
    share = (x - points[below]) / (points[above] - points[below]);
    return (float)below + (share < 0.0f ? 0.0f : share > 1.0f ? 1.0f : share);
}
""",
    NEAREST: """
/* The row of points that is nearest to x, going the short way round a circle. */
static float @nearest(const float *x, const float *points, const float *circles, long rows, long columns)
{
    long best = 0, row, k;
    float least = INFINITY;
    for (row = 0; row < rows; row++) {
        float distance = 0.0f;
        for (k = 0; k < columns && distance < least; k++) {
            float away = x[k] - points[row * columns + k];
            if (circles[k] > 0.0f) away -= circles[k] * @round(away / circles[k]);
            distance += away * away;
        }
        if (distance < least) {
            least = distance;
            best = row;
        }
    }
    return (float)best;
}
""",
    LEAST_TUBE: """
/* Of the tubes that hold x, the one with the least score, or -1. A row is a centre, a constant, a slope, and the rows
   of an upper triangular U. At an offset d, the tube holds x if |U d| <= 1, and the score is
   constant + slope'd + |U d|^2. */
static float @least_tube(const float *x, const float *tubes, const float *circles, long rows, long n)
{
    long best = -1, row, i, k;
    float least = INFINITY, away[65];
    for (row = 0; row < rows; row++) {
        const float *tube = tubes + row * (2 * n + 1 + n * (n + 1) / 2), *entry = tube + 2 * n + 1 + n * (n + 1) / 2;
        float misfit = 0.0f, score = tube[n];
        for (i = n - 1; i >= 0 && misfit <= 1.0f; i--) {
            float image = 0.0f;
            away[i] = x[i] - tube[i];
            if (circles[i] > 0.0f) away[i] -= circles[i] * @round(away[i] / circles[i]);
            for (k = n - 1; k >= i; k--) image += *--entry * away[k];
            misfit += image * image;
            score += tube[n + 1 + i] * away[i];
        }
        if (misfit <= 1.0f && score + misfit < least) {
            least = score + misfit;
            best = row;
        }
    }
    return (float)best;
}
""",
}


class CSource(Source):
    TEMPLATES: ClassVar = (
        {op: f"{op}f({{}})" for op in _LIBRARY.split()}
        | {op: f"{op}f({{}}, {{}})" for op in ("pow", "atan2", "hypot")}
        | {op: f"{{p}}{op}({{}}, {{}})" for op in ("min", "max", "mod", "place")}
        | ARITHMETIC
        | {op: f"(float)({{}} {sign} {{}})" for op, sign in COMPARISONS.items()}
        | {
            "neg": "-{}",
            "abs": "{0} < 0.0f ? -{0} : {0}",
            "sign": "{0} > 0.0f ? 1.0f : {0} < 0.0f ? -1.0f : {0}",
            "floor": "{p}floor({})",
            "ceil": "-{p}floor(-{})",
            "round": "{p}round({})",
            "and": "(float)({} != 0.0f && {} != 0.0f)",
            "or": "(float)({} != 0.0f || {} != 0.0f)",
            "not": "(float)({} == 0.0f)",
            "where": "{} != 0.0f ? {} : {}",
            "wrap": "{p}wrap({}, {}, {})",
            "index": "({}) < 0 ? NAN : (float){}[{}]",
            "rank": "{p}rank({}, {}, {})",
            LEAST_TUBE: "{p}least_tube((const float[]){{{}}}, {}, {}, {}, {})",
            NEAREST: "{p}nearest((const float[]){{{}}}, {}, {}, {}, {})",
        }
    )

    def __init__(self, prefix: str) -> None:
        super().__init__(np.float32, prefix)

    def literal(self, value: float) -> str:
        with np.errstate(over="ignore"):
            return _floats(np.array([value], np.float32))[0]

    def assignment(self, name: str, text: str, whole: bool) -> str:
        return f"const {'long' if whole else 'float'} {name} = {text};"

    def subscript(self, places: Sequence[str], shape: Sequence[int]) -> str:
        strides = (math.prod(shape[k + 1 :]) for k in range(len(shape)))
        return " + ".join(f"{i} * {stride}" if stride > 1 else i for i, stride in zip(places, strides, strict=True))

    def helpers(self) -> str:
        wanted = self.used.union(*(_NEEDS.get(op, ()) for op in self.used))
        return "".join(text for op, text in _HELPERS.items() if op in wanted).replace("@", self.prefix)

    def definitions(self) -> Iterator[str]:
        """The arrays, in pieces."""
        for name, array in self.arrays.items():
            yield f"\nstatic const {_TYPES[array.dtype.name]} {name}[{' * '.join(f'{n}L' for n in array.shape)}] = {{\n"
            for first in range(0, array.size, 4096 * _ENTRIES_A_LINE):
                part = array.flat[first : first + 4096 * _ENTRIES_A_LINE]
                texts = _floats(part) if array.dtype.kind == "f" else list(map(str, part.tolist()))
                lines = (", ".join(texts[i : i + _ENTRIES_A_LINE]) for i in range(0, len(texts), _ENTRIES_A_LINE))
                yield "".join(f"    {line},\n" for line in lines)
            yield "};\n"


def _floats(values: Array) -> list[str]:
    special = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}
    return [special.get(text) or f"{text}f" for text in values.astype(str).tolist()]
