"""How a measured process reports to `compile_time.py`."""

import json


def peak_megabytes():
    # `ru_maxrss` would start from the parent's.
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def report(**figures):
    print(json.dumps({"peak_mb": peak_megabytes(), **figures}))
