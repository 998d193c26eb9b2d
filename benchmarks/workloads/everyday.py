"""Short NumPy programs that spend their time in one routine, or in one loop."""

import math

import numpy as np
from workload import workload


def samples(*lengths):
    return [(np.random.randn(length),) for length in lengths]


def in_order(x):
    return np.sort(x)


@workload("numpy")
def sort():
    return in_order, samples(1_000_000, 33)


def order(x):
    return np.argsort(x)


@workload("numpy")
def argsort():
    return order, samples(500_000, 33)


def tercile(x):
    place = len(x) // 3
    return np.partition(x, place)[place]


@workload("numpy")
def selection():
    return tercile, samples(1_000_000, 40)


def counts(x):
    return np.histogram(x, 1000)[0]


@workload("numpy")
def histogram():
    return counts, samples(500_000, 40)


def checksum(octets):
    """CRC-32, a bit at a time."""
    remainder = 0xFFFFFFFF
    for octet in octets:
        remainder ^= int(octet)
        for _ in range(8):
            if remainder & 1:
                remainder = remainder >> 1 ^ 0xEDB88320
            else:
                remainder >>= 1
    return remainder ^ 0xFFFFFFFF


@workload("numpy")
def crc():
    return checksum, [(np.random.randint(0, 256, length, "uint8"),) for length in (20_000, 9)]


def log_likelihood(points, width):
    """Of some points under their own kernel density estimate."""
    total = 0.0
    for i in range(len(points)):
        density = 0.0
        for j in range(len(points)):
            density += math.exp(-(((points[i] - points[j]) / width) ** 2))
        total += math.log(density)
    return total


@workload("numpy")
def kernel_density():
    return log_likelihood, [(np.random.randn(count), 0.5) for count in (400, 7)]
