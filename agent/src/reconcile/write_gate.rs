//! Says whether a work's objects may be written now. The reconciler checks once before it applies
//! or prunes, and passes the answer to each stage.

use roadstead_model::api::health::{Health, HealthState};

use super::{context::ReconcileContext, failure::ReconcileError, waves::UnreadyWave};
use crate::{backoff::Retry, ledger::DeletionMode};

/// Whether a work's objects may be written, and why not.
#[derive(Debug, Clone, PartialEq)]
pub enum WriteGate {
    Open,
    /// Changes wait for hooks. Repairs do not.
    AwaitingHooks,
    /// The same, for an earlier sync wave.
    AwaitingWave(UnreadyWave),
    /// Changes fail for this reason, such as a ledger that could not be stored. Repairs go ahead.
    Blocked(ReconcileError),
    Suspended,
}

pub fn waiting_for_hooks() -> Health {
    Health::new(
        HealthState::Progressing,
        "WaitingForHooks",
        "waiting for the work's hooks",
    )
}

/// Why nothing may be removed yet.
pub fn blocked_reason(gate: &WriteGate) -> Option<Health> {
    match gate {
        WriteGate::Open => None,
        WriteGate::AwaitingHooks => Some(waiting_for_hooks()),
        WriteGate::AwaitingWave(wave) => Some(wave.waiting()),
        WriteGate::Blocked(cause) => Some(cause.health("RemovalFailed")),
        WriteGate::Suspended => Some(Health::new(
            HealthState::Suspended,
            "WritesSuspended",
            "the work is suspended",
        )),
    }
}

/// Makes sure that nothing is changed on the cluster before the ledger says that it may have been.
#[derive(Default)]
pub struct WriteAhead {
    is_stored: bool,
    retry: Retry,
}

impl WriteAhead {
    /// Makes the next [`Self::gate`] wait for the ledger again.
    pub fn invalidate(&mut self) {
        self.is_stored = false;
    }

    pub fn retry_later(&mut self, ctx: &ReconcileContext) {
        self.retry.fail(Retry::MAX_DELAY);
        ctx.requeue_at(self.retry.at);
    }

    pub async fn gate(&mut self, ctx: &ReconcileContext<'_>) -> WriteGate {
        let stored = if self.is_stored {
            Ok(())
        } else {
            ctx.store().await
        };
        self.is_stored = stored.is_ok();
        if stored.is_err() {
            self.retry_later(ctx);
        }
        match stored {
            _ if ctx.desired.spec.roadstead.suspend
                && ctx.deletion != Some(DeletionMode::Release) =>
            {
                WriteGate::Suspended
            }
            Ok(()) => WriteGate::Open,
            Err(cause) => WriteGate::Blocked(cause),
        }
    }
}
