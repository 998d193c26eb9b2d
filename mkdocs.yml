site_name: tensorscript
site_dir: build/site
use_directory_urls: false  # so that the site also opens from disk
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: readthedocs
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Guide:
      - guide/tutorial.md
      - guide/compiling.md
      - guide/deployment.md
      - guide/verifying.md
      - guide/profiling.md
      - guide/gradients.md
      - guide/models.md
      - guide/precision.md
      - guide/streams.md
      - guide/serving.md
      - guide/tracing.md
      - guide/torchscript.md
      - guide/torch-export.md
      - guide/numba.md
      - guide/onnx.md
      - guide/c-library.md
      - guide/gpu.md
      - guide/tvm.md
      - guide/concurrency.md
      - guide/distributed.md
      - guide/passes.md
  - Reference:
      - reference/language.md
      - reference/python.md
      - reference/numpy.md
      - reference/scipy.md
      - reference/pytorch.md
      - reference/idioms.md
      - reference/random.md
      - reference/functions.md
      - reference/differences.md
      - reference/limits.md
      - reference/api.md
      - reference/command-line.md
      - reference/graphs.md
      - reference/passes.md
      - reference/archive.md
      - reference/onnx.md
      - reference/relax.md
      - reference/performance.md
      - reference/glossary.md
  - Internals:
      - internals/architecture.md
      - internals/frontend.md
      - internals/adding-functions.md
      - internals/importers.md
      - internals/autograd.md
      - internals/passes.md
      - internals/gradients.md
      - internals/native.md
      - internals/cpu.md
      - internals/kernels.md
      - internals/routines.md
      - internals/precision.md
      - internals/streams.md
      - internals/cuda.md
      - internals/cache.md
      - internals/testing.md
