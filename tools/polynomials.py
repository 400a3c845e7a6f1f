"""Prints the polynomials of weight.h and softcap.h in kernels/common, and of cpu/rough_weight.h."""

from collections.abc import Sequence
from math import factorial

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from numpy.typing import NDArray

Doubles = NDArray[np.float64]

# What is left of an exponent once its nearest integer is taken out. The count is even, to miss 0.
RESTS = np.linspace(-0.5, 0.5, 20_000)
WEIGHT_DEGREE = 5


def relative_errors(coefficients: Sequence[float]) -> Doubles:
    """Against 2^x at each of RESTS, in double precision. The constant term comes first."""
    return np.asarray(polynomial.polyval(RESTS, coefficients) / np.exp2(RESTS) - 1)


def minimax_from_one(degree: int) -> list[float]:
    """Of the polynomials that are exactly 1 at 0, the one whose largest relative error is least.
    Found by Remez's exchange."""
    powers = np.arange(1, degree + 1)
    # The error passes through 0 at 0. Times these signs, it alternates there as it does elsewhere.
    signs = np.sign(RESTS)
    terms = (signs / np.exp2(RESTS))[:, None] * RESTS[:, None] ** powers
    wanted = -signs * relative_errors([1.0])
    points = np.linspace(0, RESTS.size - 1, powers.size + 1).astype(int)
    points[1:-1] += RESTS.size // 50  # a symmetric start is singular
    for _ in range(100):
        system = np.column_stack([terms[points], (-1) ** np.arange(points.size)])
        *free, level = np.linalg.solve(system, wanted[points])
        errors = wanted - terms @ free
        worst = int(np.abs(errors).argmax())
        if abs(errors[worst]) <= abs(level) * (1 + 1e-6):
            return [1.0, *map(float, free)]
        points = exchange(points, worst, errors)
    raise ArithmeticError("the exchange did not converge")


def exchange(points: NDArray[np.int64], worst: int, errors: Doubles) -> NDArray[np.int64]:
    """Takes `worst` in and one point out, so that the errors' signs still alternate."""
    place = int(np.searchsorted(points, worst))
    for neighbour in (place - 1, place):
        if 0 <= neighbour < points.size and errors[points[neighbour]] * errors[worst] > 0:
            return np.where(np.arange(points.size) == neighbour, worst, points)
    return np.append(worst, points[:-1]) if place == 0 else np.append(points[1:], worst)


def weight_polynomial() -> list[float]:
    """2^x in float32. It starts with exactly 1, so that the largest logit weighs exactly 1."""
    return [float(np.float32(each)) for each in minimax_from_one(WEIGHT_DEGREE)]


def rough_polynomial(lanes: int, degree: int) -> list[float]:
    """2^(x / lanes), for x from -1/2 to 1/2: Taylor's polynomial of one degree more, less the
    multiple of Chebyshev's that cancels its last term."""
    step_log = np.log(2) / lanes
    taylor = np.array([step_log**power / factorial(power) for power in range(degree + 2)])
    stretched = chebyshev.cheb2poly([0] * (degree + 1) + [1]) * 2.0 ** np.arange(degree + 2)
    return [float(each) for each in (taylor - taylor[-1] / stretched[-1] * stretched)[:-1]]


def tanh_polynomials(reach: float = 9, degree: int = 4) -> tuple[list[float], list[float]]:
    """tanh(z) / z up to `reach`, as a quotient of polynomials in z^2 that start with 1. Lawson's
    reweighting takes least squares towards the least largest relative error."""
    z = np.linspace(0, 1, 4001)[1:] ** 1.5 * reach
    wanted = np.tanh(z) / z
    exponents = 2 * np.arange(1, degree + 1)
    powers = (z[:, None] / reach) ** exponents
    terms = np.hstack([powers, -wanted[:, None] * powers])
    weights, denominator = np.ones_like(z), np.ones_like(z)
    for _ in range(300):
        scale = np.sqrt(weights) / (wanted * denominator)
        above, below = np.split(np.linalg.lstsq(terms * scale[:, None], (wanted - 1) * scale)[0], 2)
        denominator = 1 + powers @ below
        weights *= abs((1 + powers @ above) / denominator / wanted - 1)
        weights /= weights.mean()
    first, second = ((each / reach**exponents).astype(np.float32) for each in (above, below))
    return [1.0, *first.tolist()], [1.0, *second.tolist()]


def main() -> None:
    weight = weight_polynomial()
    print("weight:", *(each.hex() for each in weight))
    print(f"  relative error {np.abs(relative_errors(weight)).max():.2e} in exact arithmetic")
    for name, part in zip(("numerator", "denominator"), tanh_polynomials(), strict=True):
        print(f"tanh's {name}:", *(each.hex() for each in part))
    for lanes, degree in [(16, 2), (8, 3), (4, 3)]:
        rough = rough_polynomial(lanes, degree)
        errors = polynomial.polyval(RESTS, rough) / np.exp2(RESTS / lanes) - 1
        print(f"rough, for {lanes} lanes:", *rough)
        print(f"  relative error {np.abs(errors).max():.2e} in exact arithmetic")


if __name__ == "__main__":
    main()
