//! Delays between attempts.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_DELAY: Duration = Duration::from_millis(100);

/// Doubles up to a cap. Jittered, so that those who failed together do not return together.
pub struct Backoff {
    failures: u32,
    cap: Duration,
}

impl Backoff {
    pub fn up_to(cap: Duration) -> Self {
        Self { failures: 0, cap }
    }

    pub fn next_delay(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        delay_after(self.failures, self.cap)
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

fn delay_after(failures: u32, cap: Duration) -> Duration {
    let doubled = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(failures - 1));
    doubled.min(cap).mul_f64(0.75 + fastrand::f64() / 4.0)
}

/// When a failed step may be tried again, for a caller that has other things to do meanwhile.
#[derive(Default)]
pub struct Retry {
    pub failures: u32,
    pub at: Option<Instant>,
}

impl Retry {
    /// For causes that pass by themselves or with a change on the cluster: a quota, a right, an outage.
    pub const SOON: Duration = Duration::from_secs(10);
    /// For a manifest that is invalid. An edit to the work starts afresh anyway.
    pub const RARELY: Duration = Duration::from_secs(300);

    pub fn is_due(&self) -> bool {
        self.at.is_none_or(|at| at <= Instant::now())
    }

    pub fn fail(&mut self, cap: Duration) {
        self.failures = self.failures.saturating_add(1);
        self.at = Some(Instant::now() + delay_after(self.failures, cap));
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_and_then_stay_near_the_cap() {
        let cap = Duration::from_secs(10);
        let mut backoff = Backoff::up_to(cap);
        let delays: Vec<_> = (0..100).map(|_| backoff.next_delay()).collect();
        assert!(delays[0] <= FIRST_DELAY && delays[..7].is_sorted());
        assert!(
            delays[7..]
                .iter()
                .all(|delay| (cap * 3 / 4..=cap).contains(delay))
        );
    }
}
