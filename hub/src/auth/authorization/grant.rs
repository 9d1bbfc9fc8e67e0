//! The result of authorising a request: which objects it covers, and which parts of them are
//! hidden. `Caller::authorize` makes a [`Grant`], and handlers filter their responses with it.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use roadstead_model::{
    api::access_token::Rights,
    kubernetes::{meta::ObjectMeta, secrets},
};

use super::{Access, HeldRights, SETS, policy};
use crate::{
    kinds::{BelongsTo, DECLARED, Events, Queues, cluster_set_members::ClusterSetMembers},
    registry::LAST_APPLIED,
    store::{CLUSTERS, Cache, Change, FleetTotals, Key, Record, Revision},
};

#[derive(Clone)]
pub struct Grant {
    pub(in crate::auth) coverage: Coverage,
    pub(in crate::auth) hides_secrets: bool,
    pub(in crate::auth) hides_owners: bool,
    /// The rights that allowed the request. Empty if a management cluster did, or an add-on's own rights.
    pub(in crate::auth) sources: Vec<HeldRights>,
}

#[derive(Clone)]
pub(in crate::auth) enum Coverage {
    All,
    Nothing,
    Scope(Arc<Scope>),
    /// The object at this key, or all in its namespace if it has no name.
    Own(Key),
}

impl Grant {
    pub fn covers(&self, record: &Record) -> bool {
        match &self.coverage {
            Coverage::Scope(scope) => scope.covers(record),
            Coverage::Own(own) => {
                let key = record.key();
                (&key.resource, &key.namespace) == (&own.resource, &own.namespace)
                    && (own.name.is_empty() || key.name == own.name)
            }
            _ => self.covers_all(),
        }
    }

    pub fn covers_all(&self) -> bool {
        matches!(self.coverage, Coverage::All)
    }

    pub fn covers_cluster(&self, name: &str) -> bool {
        match &self.coverage {
            Coverage::Scope(scope) => scope.has_cluster(name),
            _ => self.covers_all(),
        }
    }

    /// The totals of the clusters and works that the grant covers. It visits each cluster only if
    /// the grant does not cover the whole fleet.
    pub fn fleet(&self, cache: &Cache) -> FleetTotals {
        if self.covers_all() {
            return cache.fleet();
        }
        let mut totals = FleetTotals::default();
        for cluster in cache.all(CLUSTERS).filter(|cluster| self.covers(cluster)) {
            totals.clusters += 1;
            totals.reachable_clusters +=
                usize::from(cluster.reachability_stamp.reachability.is_reachable());
        }
        for (_, counts) in cache
            .work_counts()
            .filter(|(cluster, _)| self.covers_cluster(cluster))
        {
            totals.works.add(counts);
        }
        totals
    }

    pub fn hides_owners(&self) -> bool {
        self.hides_owners
    }

    pub fn hides_secrets(&self) -> bool {
        self.hides_secrets
    }

    pub fn redact<'a>(&self, meta: &'a ObjectMeta) -> Cow<'a, ObjectMeta> {
        let mut meta = Cow::Borrowed(meta);
        if self.hides_owners {
            meta.to_mut().owner_references.clear();
        }
        if self.hides_secrets {
            let annotations = &mut meta.to_mut().annotations;
            annotations.retain(|key, value| key != LAST_APPLIED && !secrets::quotes_secret(value));
        }
        meta
    }
}

/// What scoped rights cover at one revision.
pub(in crate::auth) struct Scope {
    pub revision: Revision,
    rights: Arc<Rights>,
    /// Their cluster sets that exist. It is empty if the request does not depend on clusters.
    sets: ClusterSetMembers,
    /// The clusters in those sets. If the request names a cluster, only that one is considered.
    members: BTreeSet<String>,
    /// The cluster that the request names.
    named_cluster: Option<String>,
    follows_sets: bool,
}

impl Scope {
    pub fn new(rights: Arc<Rights>, access: &Access, cache: &Cache) -> Self {
        let named_cluster = policy::cluster_of(access);
        let belongs_to = policy::belongs_to(access.resource);
        let follows_sets = !rights.cluster_sets.is_empty()
            && matches!(
                belongs_to,
                BelongsTo::ClusterInNamespace | BelongsTo::Cluster | BelongsTo::InvolvedObject
            );
        let sets = rights.cluster_sets.iter().filter(|_| follows_sets);
        let mut scope = Self {
            revision: cache.revision(),
            sets: ClusterSetMembers::of_sets(cache, sets),
            members: BTreeSet::new(),
            named_cluster: named_cluster.map(str::to_owned),
            follows_sets,
            rights,
        };
        let candidates: Vec<_> = match named_cluster {
            _ if !follows_sets => Vec::new(),
            Some(name) => cache.get(CLUSTERS, "", name).into_iter().collect(),
            None => cache.all(CLUSTERS).collect(),
        };
        let members = candidates
            .into_iter()
            .filter(|cluster| scope.is_member(cluster));
        scope.members = members
            .map(|cluster| cluster.key().name.to_string())
            .collect();
        scope
    }

    fn is_member(&self, cluster: &Record) -> bool {
        self.sets.any_contains(&cluster.meta().labels)
    }

    pub fn has_cluster(&self, name: &str) -> bool {
        self.rights.clusters.contains(name) || self.members.contains(name)
    }

    fn covers(&self, record: &Record) -> bool {
        let key = record.key();
        match policy::belongs_to(&key.resource) {
            BelongsTo::InvolvedObject => self.covers_event(record),
            BelongsTo::QueueUsers => {
                (self.rights.tenants.iter()).any(|it| Queues::serves(record, it))
            }
            belongs_to => self.has(belongs_to, &key.namespace, &key.name),
        }
    }

    /// An Event that is unreadable, or about an unknown kind, is outside every scope.
    fn covers_event(&self, event: &Record) -> bool {
        event.read_spec::<Events>().is_ok_and(|event| {
            let object = event.involved_object;
            let mut kinds = DECLARED.iter();
            let kind = kinds.find(|kind| kind.names().kind.eq_ignore_ascii_case(&object.kind));
            kind.is_some_and(|kind| {
                self.has(kind.access().belongs_to, &object.namespace, &object.name)
            })
        })
    }

    fn has(&self, belongs_to: BelongsTo, namespace: &str, name: &str) -> bool {
        match belongs_to {
            BelongsTo::ClusterInNamespace => self.has_cluster(namespace),
            BelongsTo::Cluster => self.has_cluster(name),
            BelongsTo::ClusterSet => self.rights.cluster_sets.contains(name),
            BelongsTo::Tenant | BelongsTo::TenantAndClusterSet => {
                self.rights.tenants.contains(namespace)
            }
            BelongsTo::QueueUsers | BelongsTo::InvolvedObject | BelongsTo::Hub => false,
        }
    }

    pub fn follows_sets(&self) -> bool {
        self.follows_sets
    }

    /// Whether a change may have moved a cluster into or out of the scope.
    pub fn is_changed_by(&self, change: &Change) -> bool {
        let name = &change.record.key().name;
        let sides = [change.before.as_ref(), change.after()];
        match change.record.key().resource.as_str() {
            SETS if self.rights.cluster_sets.contains(name.as_str()) => {
                let [before, after] = sides.map(|set| set.map(|set| set.spec_digest()));
                before != after
            }
            CLUSTERS
                if self
                    .named_cluster
                    .as_ref()
                    .is_none_or(|named_cluster| named_cluster == name) =>
            {
                let [before, after] =
                    sides.map(|side| side.is_some_and(|cluster| self.is_member(cluster)));
                before != after && !self.rights.clusters.contains(name.as_str())
            }
            _ => false,
        }
    }
}
