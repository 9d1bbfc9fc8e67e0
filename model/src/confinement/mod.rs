//! What a tenant may deliver. The rollout planner checks each cluster's rendered work with it, and
//! the hub checks sets and jobs when they are written, and jobs again when they are admitted.
//!
//! By default a tenant has what an editor of one namespace has, under the baseline Pod Security
//! rules. An [`Allowance`] adds to that.

mod kinds;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::{
    api::{
        batch::{WrapperSpec, requirements},
        cluster::ManagedCluster,
        placement::ClusterSetSpec,
        tenant::{Allowance, BindingExtensions},
        work::{Executor, WorkSpec, wildcard_matches},
    },
    kubernetes::{
        builtin,
        manifest::{Identity, slot},
        pod_security,
    },
};

/// A rule that a tenant's set or job breaks. It quotes no value of a manifest.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    /// The object and the rule.
    problem: String,
    /// The field that would allow it, and its value, such as `allow.privileged: true`.
    setting: String,
    is_job: bool,
}

impl Violation {
    fn new(problem: String, setting: impl Into<String>) -> Self {
        Self {
            problem,
            setting: setting.into(),
            is_job: false,
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (prefix, object) = match self.is_job {
            true => ("spec", "the job's Queue"),
            false => ("spec.roadstead", "the tenant's ManagedClusterSetBinding"),
        };
        let Self {
            problem, setting, ..
        } = self;
        write!(
            f,
            "{problem}; an administrator can set {prefix}.{setting} on {object}"
        )
    }
}

/// A replica set's namespace on the hub, and what its bindings say.
#[derive(Debug, Clone, Default)]
pub struct Tenant {
    pub name: String,
    /// False for a set that was written by someone who may write any work.
    pub is_confined: bool,
    /// The bindings that have settings, in name order, each with its set's name and spec.
    pub bindings: Vec<(String, ClusterSetSpec, BindingExtensions)>,
}

impl Tenant {
    /// Every binding that reaches the cluster counts, so that a Placement cannot avoid an executor
    /// by naming another set.
    pub fn policy_for(&self, cluster: &ManagedCluster) -> Policy<'_> {
        let bindings = (self.bindings.iter())
            .filter(|(name, set, _)| set.contains(name, &cluster.metadata.labels));
        Policy {
            tenant: &self.name,
            is_confined: self.is_confined,
            bindings: bindings.map(|(_, _, settings)| settings).collect(),
        }
    }
}

/// What holds for one replica set on one cluster.
#[derive(Debug, Serialize)]
pub struct Policy<'a> {
    pub tenant: &'a str,
    pub is_confined: bool,
    pub bindings: Vec<&'a BindingExtensions>,
}

impl Policy<'_> {
    fn executors(&self) -> impl Iterator<Item = Executor> {
        let named = self.bindings.iter().filter_map(|it| it.executor.as_ref());
        named.map(|executor| executor.in_namespace(self.tenant))
    }

    /// Gives the work the first executor that a binding names. Only a set that is not confined keeps
    /// one of its own.
    pub fn set_executor(&self, spec: &mut WorkSpec) {
        if (self.is_confined || spec.executor.is_none())
            && let Some(executor) = self.executors().next()
        {
            spec.executor = Some(executor);
        }
    }

    /// Whether the agent must refuse to adopt a privileged object, which the hub cannot see.
    pub fn forbids_privileges(&self) -> bool {
        self.is_confined
            && !(self.bindings.iter()).any(|it| it.allow.privileged || it.allow.everything)
    }

    pub fn check(&self, spec: &WorkSpec) -> Result<(), Violation> {
        let allowance = Allowance::union(self.bindings.iter().map(|it| &it.allow));
        if !self.is_confined || allowance.everything {
            return Ok(());
        }
        if spec.executor.is_some() && self.executors().next().is_none() {
            let problem = "a tenant may not choose its executor".into();
            return Err(Violation::new(problem, "executor"));
        }
        // It would make the agent watch and delete the pods of any namespace.
        if spec.roadstead.job.is_some() {
            let problem = "a tenant may not set roadstead.job".into();
            return Err(Violation::new(problem, "allow.everything: true"));
        }
        if let Some(namespace) = &spec.roadstead.create_namespace {
            check_namespace(
                "the namespace to create",
                namespace,
                self.tenant,
                &allowance,
            )?;
        }
        let mut manifests = spec.workload.parsed();
        manifests.try_for_each(|manifest| check_object(&manifest, self.tenant, &allowance))
    }
}

/// Checks the objects of a job in the namespace `tenant`, by its queue's allowance. A job whose
/// objects cannot be read passes, since no work can be made for it.
pub fn check_job(spec: &WrapperSpec, tenant: &str, allowance: &Allowance) -> Result<(), Violation> {
    let contents = requirements::contents(spec).into_iter().flatten();
    for mut content in contents.filter(|_| !allowance.everything) {
        // The job's work puts every object in that namespace.
        let namespace = slot(&mut content.object, &["metadata", "namespace"]);
        *namespace = tenant.into();
        check_object(&content.object, tenant, allowance).map_err(|violation| Violation {
            is_job: true,
            ..violation
        })?;
    }
    Ok(())
}

/// An object that is only read is checked like any other, since feedback can show all of it.
fn check_object(object: &Value, tenant: &str, allowance: &Allowance) -> Result<(), Violation> {
    let identity = Identity::of(object);
    let Identity {
        group,
        kind,
        namespace,
        ..
    } = identity;
    let qualified = match group {
        "" => kind.to_owned(),
        group => format!("{kind}.{group}"),
    };
    let is_cluster_scoped = builtin::is_cluster_scoped(group, kind);
    if !kinds::is_for_editors(group, kind) && !allowance.kinds.contains(&qualified) {
        let rule = match is_cluster_scoped {
            true => "is cluster-scoped, and a tenant delivers only namespaced objects",
            false => "is not of a kind that a namespace's editor may write",
        };
        let setting = format!("allow.kinds: [{qualified}]");
        return Err(Violation::new(format!("{identity} {rule}"), setting));
    }
    // The agent refuses a namespaced object that names no namespace.
    if !is_cluster_scoped && !namespace.is_empty() {
        check_namespace(identity, namespace, tenant, allowance)?;
    }
    match pod_security::privileged_field(object).filter(|_| !allowance.privileged) {
        Some(field) => Err(Violation::new(
            format!(
                "{identity} sets {field}, which the baseline Pod Security rules or the cluster's reserved privileges forbid"
            ),
            "allow.privileged: true",
        )),
        None => Ok(()),
    }
}

fn check_namespace(
    subject: impl fmt::Display,
    namespace: &str,
    tenant: &str,
    allowance: &Allowance,
) -> Result<(), Violation> {
    let mut patterns = allowance.namespaces.iter();
    if namespace == tenant || patterns.any(|pattern| wildcard_matches(pattern, namespace)) {
        return Ok(());
    }
    Err(Violation::new(
        format!("{subject} is outside the namespaces of tenant {tenant}"),
        format!("allow.namespaces: [{namespace}]"),
    ))
}
