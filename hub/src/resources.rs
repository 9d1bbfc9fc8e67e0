//! The threads and files that a hub takes from the operating system.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

/// Decoding recurses once for each level of a manifest, with large frames in a debug build.
pub const STACK_BYTES: usize = 8 << 20;
/// Each may hold a parsed work of the largest size, however small the patch that asked for it.
const BLOCKING_THREADS: usize = 16;

pub fn runtime(thread_name: &str) -> io::Result<Runtime> {
    Builder::new_multi_thread()
        .enable_all()
        .thread_name(thread_name)
        .thread_stack_size(STACK_BYTES)
        .max_blocking_threads(BLOCKING_THREADS)
        .build()
}

/// Each agent takes a file descriptor, and the usual soft limit is 1,024.
pub fn allow_all_files() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    ) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
