"""Fits the polynomials of `lowering/approximations/`, and prints them.

Each minimises the largest relative error of the function that it ends up in, by Lawson's
algorithm: least squares again and again, with each point's weight multiplied by its last error.
"""

import math

import numpy as np

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def chebyshev_points(low, high, count=1000):
    return low + (high - low) * (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2


def minimax(x, wanted, sensitivity, terms):
    """The float32 polynomial `p` that makes `|sensitivity * (p(x) - wanted)|` least, and that.

    Coefficients are rounded one at a time, so that the later ones make up for the earlier.
    """
    basis = np.vander(x, terms, increasing=True) * sensitivity[:, None]
    rest, weights, coefficients = wanted * sensitivity, np.ones(len(x)), []
    for term in range(terms):
        free = basis[:, term:]
        for _ in range(200):
            root = np.sqrt(weights)
            solution = np.linalg.lstsq(free * root[:, None], rest * root, rcond=None)[0]
            weights = weights * np.abs(free @ solution - rest)
            weights = weights / weights.sum() + 1e-12
        coefficients.append(np.float32(solution[0]))
        rest = rest - float(coefficients[-1]) * basis[:, term]
    return coefficients, np.abs(rest).max()


def fits():
    r = chebyshev_points(-0.3467, 0.3467)
    yield "_EXP", minimax(r, np.expm1(r) / r, r / np.exp(r), 5)
    yield "_EXPM1", minimax(r, (np.expm1(r) - r) / r**2, r**2 / np.expm1(r), 5)
    f = chebyshev_points(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    yield "_LOG", minimax(f, (np.log1p(f) - f) / f**2, f**2 / np.log1p(f), 8)
    x = chebyshev_points(0, 4)
    root = erfc(x) ** (1 / 4)
    emphasis = np.where(x > 3.95, 8, 1)  # so that the last values round to exactly 1
    yield "_ERF", minimax(x, 4 * (1 - root) / x - 1, emphasis * x * root**3 / erf(x), 10)
    r = chebyshev_points(0.01, 1.61)
    yield "_SIN", minimax(r**2, (np.sin(r) - r) / r**3, r**3 / np.sin(r), 4)
    r = chebyshev_points(0.01, 0.82)
    yield "_TAN", minimax(r**2, (np.tan(r) - r) / r**3, r**3 / np.tan(r), 7)
    x = chebyshev_points(0.01, 1)
    yield "_ATAN", minimax(x**2, (np.arctan(x) - x) / x**3, x**3 / np.arctan(x), 8)
    x = chebyshev_points(0.01, 0.5)
    yield "_ASIN", minimax(x**2, (np.arcsin(x) - x) / x**3, x**3 / np.arcsin(x), 5)


def main():
    print("| polynomial | relative error | coefficients, the constant first |\n|---|---|---|")
    for name, (coefficients, error) in fits():
        print(f"| {name} | {error:.1e} | {', '.join(map(str, coefficients))} |")


if __name__ == "__main__":
    main()
