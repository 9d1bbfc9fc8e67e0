//! When the allocator returns free memory to the system.
//!
//! It usually waits a second, since taking the memory back is slow. The copies that a large request
//! frees within that second would add up to half as much again as it needs at any moment.

use std::time::Duration;

use mimalloc::sys::mi_option_purge_delay as PURGE_DELAY;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Long enough for the controllers to act on what the request wrote.
const PROMPT_PERIOD: Duration = Duration::from_secs(10);

static PROMPT_UNTIL: Mutex<Option<Instant>> = Mutex::new(None);

/// Has free memory returned at once, for a while.
pub fn release_promptly() {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else {
        return;
    };
    let mut until = PROMPT_UNTIL.lock();
    if until.replace(Instant::now() + PROMPT_PERIOD).is_some() {
        return;
    }
    let usual = mimalloc::option_get(PURGE_DELAY);
    mimalloc::option_set(PURGE_DELAY, 0);
    runtime.spawn(async move {
        loop {
            tokio::time::sleep(PROMPT_PERIOD / 4).await;
            let mut until = PROMPT_UNTIL.lock();
            if until.take_if(|it| *it <= Instant::now()).is_some() {
                return mimalloc::option_set(PURGE_DELAY, usual);
            }
        }
    });
}
