"""The moments of a noise, as graphs."""

from dpcli.expr.graph import Node, apply, combine, substitute
from dpcli.spec.problem import OUTCOME, Noise


def moments(noise: Noise) -> tuple[Node, Node]:
    """The mean and the variance."""
    given = noise.parameters
    if noise.distribution == "normal":
        return given["mean"], given["std"] ** 2
    if noise.distribution == "uniform":
        return (given["low"] + given["high"]) / 2, (given["high"] - given["low"]) ** 2 / 12
    if noise.distribution == "poisson":
        return given["mean"], given["mean"]
    if noise.distribution == "gamma":
        return given["shape"] * given["scale"], given["shape"] * given["scale"] ** 2
    if noise.distribution == "beta":
        mean = given["a"] / (given["a"] + given["b"])
        return mean, mean * (1 - mean) / (given["a"] + given["b"] + 1)
    if noise.distribution == "lognormal":
        mean = apply("exp", given["mean"] + given["std"] ** 2 / 2)
        return mean, mean**2 * (apply("exp", given["std"] ** 2) - 1)
    outcomes = [substitute([given["value"], given["probability"]], {OUTCOME: i}) for i in range(noise.count)]
    mean = combine("add", [value * chance for value, chance in outcomes], 0)
    return mean, combine("add", [(value - mean) ** 2 * chance for value, chance in outcomes], 0)
