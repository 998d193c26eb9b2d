"""The zeros of `lgamma` from -2 to -20, with what a series around each one needs."""

import math
from decimal import Decimal
from functools import cache

import numpy as np
from numpy.typing import NDArray

# Each zero's distance from the nearest pole: below -2, and then above and below each later one.
_OFFSETS = """
    -4.570247382208006230394541476511795e-1 2.523173532725873986085115173085003e-1
    -1.435808883499800586943587818202279e-1 4.47057151414020714672027167527916e-2
    -3.93618397405368742345770963753546e-2 8.4553594399522776547398771935343e-3
    -8.2181683225935215523681373913697e-3 1.3925199191243705575920886280803e-3
    -1.3852944531550972619816537417721e-3 1.984921093623021079025881319201e-4
    -1.983334073247516069810464441724e-4 2.48029041793358456638528331926e-5
    -2.48002706819596977101037947887e-5 2.7557490225318056425760852202e-6
    -2.7557148226503463607673921757e-6 2.755733708335316478555792067e-7
    -2.755730136466002498674120978e-7 2.50521099184762249942442582e-8
    -2.50521068524075443525067731e-8 2.0876757097960809593354889e-9
    -2.0876756877775390398839976e-9 1.605904384353435526424627e-10
    -1.605904383010887394428818e-10 1.14707455980816099111343e-11 -1.14707455973778395166063e-11
    7.647163731835845678756e-13 -7.647163731803787273046e-13 4.7794773323880257153e-14
    -4.77947733238674487957e-14 2.8114572543455433879e-15 -2.8114572543454981385e-15
    1.561920696858623358e-16 -1.561920696858621934e-16 8.22063524662432992e-18
    -8.22063524662432952e-18 4.11031762331216486e-19 -4.11031762331216485e-19
"""
_TERMS = 22
_SUMMED = 1000


def hurwitz_zeta(power: int, start: float) -> float:
    """The sum's first terms, and Euler and Maclaurin's formula for the rest."""
    end = start + _SUMMED
    rest = end / (power - 1) + 1 / 2 + power / (12 * end)
    return math.fsum([*((start + n) ** -power for n in range(_SUMMED)), rest * end**-power])


def _digamma(x: float) -> float:
    end = x + _SUMMED
    rest = [math.log(end), -1 / (2 * end), -1 / (12 * end**2), 1 / (120 * end**4)]
    return math.fsum([*rest, *(-1 / (x + n) for n in range(_SUMMED))])


@cache
def zero_columns() -> NDArray[np.float64]:
    """A table with a column for each zero.

    That has its pole, its offset in two parts, and that offset's sine and cotangent in half turns.
    The Taylor series of `lgamma(1 - x)` there follows, from its slope on.
    """
    rows = []
    for at, offset in enumerate(map(Decimal, _OFFSETS.split())):
        pole, high = -2 - (at + 1) // 2, float(offset)
        mirrored, angle = 1 - pole - high, math.pi * high
        series = [hurwitz_zeta(power, mirrored) / power for power in range(2, _TERMS)]
        own = [pole, high, float(offset - Decimal(high)), math.sin(angle), 1 / math.tan(angle)]
        rows.append([*own, -_digamma(mirrored), *series])
    return np.array(rows).T.copy()
