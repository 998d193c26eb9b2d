import os

# Tests compile afresh, and leave the user's cache alone. ONNX Runtime reports home by default.
os.environ["TENSORSCRIPT_CACHE_MB"] = "0"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
