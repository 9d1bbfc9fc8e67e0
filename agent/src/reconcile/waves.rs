//! Argo CD's sync waves: a change to an object waits until those of the earlier waves are healthy.
//! The reconciler applies one wave at a time, and asks here whether the next may follow.

use std::{collections::BTreeMap, sync::Arc};

use roadstead_model::api::health::{Health, HealthState};

use super::{
    apply::{
        managed_object::ApplyProgress,
        resolve::{ManifestState, ResolveError},
    },
    context::ReconcileContext,
    desired::DesiredWork,
    status,
};

/// The first wave that is not healthy.
#[derive(Debug, Clone, PartialEq)]
pub struct UnreadyWave {
    number: i64,
    /// One of its objects, and that object's state.
    cause: Arc<str>,
}

/// The positions of the manifests that are no hooks, by wave.
pub fn of(desired: &DesiredWork) -> BTreeMap<i64, Vec<usize>> {
    let mut waves = BTreeMap::<_, Vec<_>>::new();
    for (ordinal, manifest) in desired.summaries().iter().enumerate() {
        if manifest.hook.is_none() {
            waves.entry(manifest.wave).or_default().push(ordinal);
        }
    }
    waves
}

impl UnreadyWave {
    /// `None` if the wave is healthy. A suspended object holds nothing up, as for a `PostSync` hook.
    pub fn find(
        ctx: &ReconcileContext,
        number: i64,
        ordinals: &[usize],
        states: &mut [ManifestState],
    ) -> Option<Self> {
        ordinals.iter().find_map(|ordinal| {
            let status = status::of_manifest(ctx, *ordinal, &mut states[*ordinal]);
            let state = status.map_or(HealthState::Unknown, |it| it.health.state);
            (!state.is_good() && state != HealthState::Suspended).then(|| Self {
                number,
                cause: format!("{} is {state}", ctx.desired.identity(*ordinal)).into(),
            })
        })
    }

    pub fn waiting(&self) -> Health {
        let message = format!(
            "waiting for sync wave {}, in which {}",
            self.number, self.cause
        );
        Health::new(HealthState::Progressing, "WaitingForWave", message)
    }

    /// Whether the manifest is of a later wave, and of a kind that the cluster does not serve yet.
    pub fn may_install_kind_of(&self, wave: i64, state: &ManifestState) -> bool {
        wave > self.number
            && matches!(state, ManifestState::Unresolved(it) if matches!(it.problem, ResolveError::NoKind(_)))
    }

    /// If every later object is as its manifest says, trouble in this wave holds nothing.
    pub fn holds_any(&self, desired: &DesiredWork, states: &mut [ManifestState]) -> bool {
        states
            .iter_mut()
            .zip(desired.summaries())
            .any(|(state, manifest)| {
                self.may_install_kind_of(manifest.wave, state)
                    || (state.managed())
                        .is_some_and(|it| matches!(it.progress, ApplyProgress::WaitingForWave(_)))
            })
    }
}
