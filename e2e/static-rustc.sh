#!/bin/sh
# A rustc wrapper that links programs statically. RUSTFLAGS would compile every dependency again.
exec "$@" ${CARGO_BIN_NAME:+-Ctarget-feature=+crt-static}
