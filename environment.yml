# All that `make` and `make test` need but libcsv (see docs/install.md), for a machine without root:
#   micromamba create -f environment.yml && micromamba activate millrace
name: millrace
channels: [conda-forge, nodefaults]
dependencies:
  # To build
  - c-compiler
  - cxx-compiler
  - binutils
  - make
  - pkg-config
  - zeromq
  - msgpack-c
  - yaml
  - jansson
  - xxhash
  - libutf8proc
  - zlib
  - lmdb
  - pcre2
  - libsentencepiece
  - libcurl
  - openssl
  - protobuf-c
  - libarchive
  # To read Parquet
  - libduckdb>=1.3
  # For several ranks
  - openmpi
  # To test
  - cmocka
  - python
  - pytest
  - pytest-xdist
  - pyzmq
  - msgpack-python
  - pyyaml
  - python-lmdb
variables:
  # GCC 15's stand-in stack frames for this check misalign AVX-512 vectors. GCC 12 has it off too.
  ASAN_OPTIONS: detect_stack_use_after_return=0
