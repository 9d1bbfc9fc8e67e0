//! What the hub takes from its environment: addresses, flags, time, randomness, files, threads and
//! sockets. Any module may use these, and they use no other module.

pub mod addresses;
pub mod allocator;
pub mod clock;
pub mod data_dir;
pub mod flags;
pub mod listener;
pub mod moment;
pub mod random;
pub mod roots;
pub mod threads;
pub mod unauthenticated;
