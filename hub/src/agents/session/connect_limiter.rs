//! Limits how many agents go through their first sync at once. `AgentService.Sync` takes a permit
//! before it reads the handshake.
//!
//! An agent that connects may list all its works and repeat every report. If thousands did that at
//! once, each step of each handshake would wait behind all of them, and agents would time out and
//! begin again.

use std::{collections::HashSet, num::NonZeroUsize, sync::Arc, thread, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::timeout,
};
use tonic::Status;

/// That many first syncs take one core about half a second.
const PERMITS_PER_CORE: usize = 128;
/// An agent that takes longer is waiting for its network or its cluster and not for the hub, so its
/// permit goes to the next.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(2);
/// Less than the 20 s that an agent waits for a `Welcome`, so that it is told the cause.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(15);

pub struct ConnectLimiter {
    permits: Arc<Semaphore>,
    /// The clusters that wait for a permit. Each may wait only once, so that one agent cannot fill
    /// the queue.
    waiting: Mutex<HashSet<String>>,
}

/// Released when it is dropped, or after [`PERMIT_TIMEOUT`] at the latest.
pub struct ConnectPermit {
    _release_on_drop: oneshot::Sender<()>,
}

struct QueueEntry<'a>(&'a ConnectLimiter, &'a str);

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        self.0.waiting.lock().remove(self.1);
    }
}

impl ConnectLimiter {
    pub fn for_this_machine() -> Self {
        Self::new(PERMITS_PER_CORE * thread::available_parallelism().map_or(1, NonZeroUsize::get))
    }

    fn new(permits: usize) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(permits)),
            waiting: Mutex::default(),
        }
    }

    /// Permits are given in the order of the calls. Call this only for an authenticated agent.
    pub async fn acquire(&self, cluster: &str) -> Result<ConnectPermit, Status> {
        let permit = match self.permits.clone().try_acquire_owned() {
            Ok(permit) => Some(permit),
            Err(_) => self.wait_in_queue(cluster).await,
        };
        let permit = permit.ok_or_else(|| {
            Status::resource_exhausted("many agents are connecting, and this one must wait")
        })?;
        let (release_on_drop, dropped) = oneshot::channel();
        tokio::spawn(async move {
            _ = timeout(PERMIT_TIMEOUT, dropped).await;
            drop(permit);
        });
        Ok(ConnectPermit {
            _release_on_drop: release_on_drop,
        })
    }

    async fn wait_in_queue(&self, cluster: &str) -> Option<OwnedSemaphorePermit> {
        let is_first = self.waiting.lock().insert(cluster.to_owned());
        let _entry = is_first.then(|| QueueEntry(self, cluster))?;
        let permit = timeout(ACQUIRE_TIMEOUT, self.permits.clone().acquire_owned());
        permit.await.ok()?.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};
    use tokio::time::Instant;
    use tonic::Code;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_permit_is_released_as_soon_as_it_is_dropped() {
        let (limiter, started) = (ConnectLimiter::new(1), Instant::now());
        for cluster in ["a", "b", "a", "b"] {
            drop(limiter.acquire(cluster).await.unwrap());
        }
        assert_eq!(started.elapsed(), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn the_permits_of_slow_agents_expire_in_order_and_the_last_agents_are_refused() {
        let (limiter, started) = (ConnectLimiter::new(1), Instant::now());
        let connect = async |number: u8| {
            let permit = limiter.acquire(&number.to_string()).await;
            (started.elapsed().as_secs(), permit)
        };
        let outcomes = join_all((0..10).map(connect)).await;
        let seconds = Vec::from_iter(outcomes.iter().map(|(seconds, _)| *seconds));
        assert_eq!(seconds, [0, 2, 4, 6, 8, 10, 12, 14, 15, 15]);
        let refusals = outcomes.iter().filter_map(|(_, it)| it.as_ref().err());
        let codes = Vec::from_iter(refusals.map(Status::code));
        assert_eq!(codes, [Code::ResourceExhausted; 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_cluster_is_queued_once_and_leaves_the_queue_when_it_disconnects() {
        let limiter = ConnectLimiter::new(1);
        let _taken = limiter.acquire("a").await.unwrap();
        let mut first = limiter.acquire("b").boxed();
        assert!((&mut first).now_or_never().is_none());
        for _ in 0..2 {
            assert!(matches!(limiter.acquire("b").now_or_never(), Some(Err(_))));
        }
        drop(first);
        assert!(limiter.acquire("b").await.is_ok());
    }
}
