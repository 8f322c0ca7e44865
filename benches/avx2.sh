#!/usr/bin/env bash
# Runs a command, and all that it starts, as on a processor with AVX2 and no AVX-512.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
program=$(type -P "${1:?usage: avx2.sh COMMAND [ARGUMENT ...]}") || { echo "avx2.sh: no program $1" >&2; exit 127; }

# Without the dynamic loader nothing is preloaded, and the program would use AVX-512 unnoticed.
if headers=$(readelf -l "$program" 2>/dev/null) && [[ $headers != *INTERP* ]]; then
  echo "avx2.sh: $program is linked statically, so it cannot be held to AVX2" >&2
  exit 125
fi

library=${AVX2_ONLY_LIBRARY:-$here/../target/avx2_only.so}
if [[ ! $library -nt $here/avx2_only.c ]]; then
  mkdir -p "$(dirname "$library")"
  cc -O2 -Wall -Wextra -shared -fPIC -o "$library" "$here/avx2_only.c" -ldl
fi
# The loader splits its list at these, and only warns about a library that it cannot find.
if [[ $library == *[\ :]* ]]; then
  echo "avx2.sh: set AVX2_ONLY_LIBRARY to a path without spaces or colons" >&2
  exit 125
fi

export LD_PRELOAD=$library${LD_PRELOAD:+:$LD_PRELOAD}
# glibc chooses its memcpy and the like before any library is loaded.
export GLIBC_TUNABLES=${GLIBC_TUNABLES:+$GLIBC_TUNABLES:}glibc.cpu.hwcaps=-AVX512F,-AVX512CD,-AVX512DQ,-AVX512BW,-AVX512VL
# The old OpenBLAS inside faiss takes a processor that it does not know for one without AVX.
export OPENBLAS_CORETYPE=Haswell
export AVX2_ONLY=1 # So that a script can tell that it is held already.
exec "$@"
