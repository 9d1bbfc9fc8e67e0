//! Helm's hook and resource-policy annotations, as `helm template` leaves them in manifests, and
//! Argo CD's hook annotations in the same terms.

use serde_json::Value;

use super::manifest::annotation;

pub const HELM_HOOK: &str = "helm.sh/hook";
pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";
const SYNC_WAVE: &str = "argocd.argoproj.io/sync-wave";
const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
/// Each of these makes a manifest a hook.
pub const HOOK_ANNOTATIONS: [&str; 2] = [HELM_HOOK, ARGO_HOOK];

/// Argo CD's hook types, and the Helm events that correspond to each. `Sync` hooks may need the
/// work's other objects, so they run after them. None runs on a rollback, where an old migration
/// would meet a newer schema.
const ARGO_TYPES: [(&str, &[&str]); 7] = [
    ("presync", &["pre-install", "pre-upgrade"]),
    ("sync", &["post-install", "post-upgrade"]),
    ("postsync", &["post-install", "post-upgrade"]),
    ("syncfail", &[]),
    ("predelete", &["pre-delete"]),
    ("postdelete", &["post-delete"]),
    ("skip", &[]),
];

/// When a hook runs, relative to the work's ordinary objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookPhase {
    Before,
    After,
}

/// The Helm operation that corresponds to a change of a work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Install,
    Upgrade,
    Rollback,
    Delete,
}

impl Operation {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Install => "install",
            Self::Upgrade => "upgrade",
            Self::Rollback => "rollback",
            Self::Delete => "delete",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hook {
    events: Vec<String>,
    /// Lower weights run first.
    pub weight: i64,
    pub delete_before_creation: bool,
    pub delete_when_succeeded: bool,
    pub delete_when_failed: bool,
    /// Whether Argo CD's annotation, and not Helm's, says when it runs.
    pub is_argo: bool,
    /// After the other objects, it also waits for them to be healthy, as a `PostSync` hook does.
    pub awaits_health: bool,
}

/// As in Argo CD, a wave that is no integer is 0.
pub fn sync_wave(manifest: &Value) -> i64 {
    let wave = annotation(manifest, SYNC_WAVE).and_then(|it| it.parse().ok());
    wave.unwrap_or(0)
}

impl Hook {
    /// `None` for an ordinary manifest. As in Argo CD, its hook type and its wave come before Helm's
    /// events and weight, and the delete policies of both count.
    pub fn of(manifest: &Value) -> Option<Self> {
        let list = |key| annotation(manifest, key).map(words);
        let (helm, argo) = (list(HELM_HOOK), list(ARGO_HOOK));
        if helm.is_none() && argo.is_none() {
            return None;
        }
        let argo = argo.unwrap_or_default();
        let has_type = |name: &str| argo.iter().any(|listed| listed == name);
        let types = || ARGO_TYPES.iter().filter(|(name, _)| has_type(name));
        let helm = helm.filter(|_| types().next().is_none());
        let is_argo = helm.is_none();
        let events = helm.unwrap_or_else(|| {
            let events = types().flat_map(|(_, events)| *events);
            events.map(ToString::to_string).collect()
        });

        let argo_only = |key| annotation(manifest, key).filter(|_| is_argo);
        let policies = [
            annotation(manifest, "helm.sh/hook-delete-policy"),
            argo_only("argocd.argoproj.io/hook-delete-policy"),
        ];
        let policies: Vec<_> = policies.into_iter().flatten().flat_map(words).collect();
        // Helm writes `hook-failed`, and Argo CD `HookFailed`.
        let has = |policy: &str| (policies.iter()).any(|listed| listed.replace('-', "") == policy);
        let weights = [
            argo_only(SYNC_WAVE),
            annotation(manifest, "helm.sh/hook-weight"),
        ];
        let mut weights = weights.into_iter().flatten();
        Some(Self {
            events,
            // Both read a weight that is no integer as 0.
            weight: weights.find_map(|text| text.parse().ok()).unwrap_or(0),
            delete_before_creation: policies.is_empty() || has("beforehookcreation"),
            delete_when_succeeded: has("hooksucceeded"),
            delete_when_failed: has("hookfailed"),
            is_argo,
            awaits_health: has_type("postsync"),
        })
    }

    pub fn runs_in(&self, phase: HookPhase, operation: Operation) -> bool {
        let prefix = match phase {
            HookPhase::Before => "pre-",
            HookPhase::After => "post-",
        };
        let mut events = self.events.iter();
        events.any(|listed| listed.strip_prefix(prefix) == Some(operation.as_str()))
    }

    pub fn runs_on(&self, operation: Operation) -> bool {
        self.runs_in(HookPhase::Before, operation) || self.runs_in(HookPhase::After, operation)
    }

    /// Whether it runs on an install, an upgrade or a rollback.
    pub fn runs_on_release(&self) -> bool {
        let operations = [Operation::Install, Operation::Upgrade, Operation::Rollback];
        operations.into_iter().any(|it| self.runs_on(it))
    }

    /// Test and failure hooks never run, nor does what Argo CD skips.
    pub fn ever_runs(&self) -> bool {
        self.runs_on_release() || self.runs_on(Operation::Delete)
    }
}

/// Whether it is a hook that runs on a deletion, and at no other time.
pub fn is_delete_hook(manifest: &Value) -> bool {
    Hook::of(manifest).is_some_and(|it| it.runs_on(Operation::Delete) && !it.runs_on_release())
}

/// Whether `helm.sh/resource-policy` says that the object outlives its work.
pub fn is_kept(object: &Value) -> bool {
    annotation(object, RESOURCE_POLICY)
        .is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}

fn words(list: &str) -> Vec<String> {
    list.split(',')
        .map(|word| word.trim().to_lowercase())
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn hook(annotations: Value) -> Option<Hook> {
        Hook::of(&json!({"metadata": {"annotations": annotations}}))
    }

    #[test]
    fn a_hook_runs_in_the_phases_that_it_lists() {
        let found =
            hook(json!({"helm.sh/hook": "pre-install, Post-Upgrade,pre-rollback", "helm.sh/hook-weight": "-5"}))
                .unwrap();
        assert_eq!(found.weight, -5);
        for (operation, expected) in [
            (Operation::Install, [true, false]),
            (Operation::Upgrade, [false, true]),
            (Operation::Rollback, [true, false]),
        ] {
            let phases = [HookPhase::Before, HookPhase::After];
            assert_eq!(
                phases.map(|phase| found.runs_in(phase, operation)),
                expected
            );
        }
    }

    #[test]
    fn the_default_delete_policy_applies_only_when_none_is_given() {
        assert!(
            hook(json!({"helm.sh/hook": "pre-install"}))
                .unwrap()
                .delete_before_creation
        );
        let given = hook(
            json!({"helm.sh/hook": "pre-install", "helm.sh/hook-delete-policy": "hook-succeeded"}),
        )
        .unwrap();
        assert!(given.delete_when_succeeded && !given.delete_before_creation);
    }

    #[test]
    fn argo_hooks_map_to_phases_and_come_before_helms() {
        let operations = [Operation::Install, Operation::Upgrade, Operation::Rollback];
        for (argo, helm, expected) in [
            ("PreSync", None, "pre-install pre-upgrade"),
            ("Sync", None, "post-install post-upgrade"),
            ("SyncFail, PostSync", None, "post-install post-upgrade"),
            ("SyncFail,PreDelete,PostDelete", None, ""),
            ("Skip", Some("pre-install"), ""),
            ("PostSync", Some("pre-install"), "post-install post-upgrade"),
            ("Mistyped", Some("pre-install"), "pre-install"),
            ("Mistyped", None, ""),
        ] {
            let found = hook(json!({ARGO_HOOK: argo, HELM_HOOK: helm})).unwrap();
            let mut events = Vec::new();
            for (phase, prefix) in [(HookPhase::Before, "pre"), (HookPhase::After, "post")] {
                let due = operations
                    .into_iter()
                    .filter(|it| found.runs_in(phase, *it));
                events.extend(due.map(|it| format!("{prefix}-{}", it.as_str())));
            }
            assert_eq!(events.join(" "), expected, "{argo}");
            assert_eq!(found.awaits_health, argo.contains("PostSync"));
        }
    }

    #[test]
    fn an_argo_hook_has_its_wave_and_both_delete_policies() {
        let mut annotations = json!({
            ARGO_HOOK: "PreSync",
            "argocd.argoproj.io/sync-wave": "-2",
            "argocd.argoproj.io/hook-delete-policy": "HookSucceeded",
            "helm.sh/hook-weight": "7",
            "helm.sh/hook-delete-policy": "hook-failed",
        });
        let found = hook(annotations.clone()).unwrap();
        assert_eq!(found.weight, -2);
        assert!(found.delete_when_succeeded && found.delete_when_failed);
        assert!(!found.delete_before_creation);
        annotations[ARGO_HOOK] = Value::Null;
        assert_eq!(hook(annotations), None);
    }

    #[test]
    fn delete_hooks_run_only_on_deletion_and_test_hooks_never() {
        assert!(!hook(json!({HELM_HOOK: "test"})).unwrap().ever_runs());
        for annotations in [
            json!({HELM_HOOK: "pre-delete"}),
            json!({ARGO_HOOK: "PostDelete"}),
        ] {
            let found = hook(annotations).unwrap();
            assert!(found.runs_on(Operation::Delete) && !found.runs_on_release());
        }
        assert_eq!(hook(json!({})), None);
    }
}
