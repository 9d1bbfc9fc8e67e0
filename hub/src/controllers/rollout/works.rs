//! A replica set's works: what the rollout planner sees of them, and the writes for its actions.
//! The rest of the rollout controller calls it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hashlink::LruCache;
use roadstead_model::{
    api::{
        cluster::ManagedCluster,
        replica_set::{self, ClusterProgress},
        work::ManifestWork,
    },
    canonical,
    confinement::Tenant,
    health::work_status::Reachability,
    kubernetes::meta::{ConditionStatus, Labels, ObjectMeta},
    planners::{
        placement::Fleet,
        rollout::{Renderer, RolloutAction, Work},
    },
};

use crate::{
    controllers::{fleet::OwnedObjects, runtime::NamespacedName},
    kinds::{Kind, Works},
    registry::{DeleteOptions, Error, Registry, RenderedWork},
    store::{HELD, RESTORED, Record, Store, Write},
};

/// A key of a work's private data, whose value is `STORED=RENDERED`, both digests. It says that the
/// stored spec counts as the rendered one. The two differ only in notation, or by the finished Jobs
/// that an import recorded.
const EQUIVALENT_DIGEST: &str = "standsFor";

/// More than most sets have overrides. A set with a spec for each cluster gains nothing by more.
const MAX_CACHED_SPECS: usize = 16;
/// For the cached specs, and for those that one commit holds. Each may pass it by one spec.
const MAX_SPEC_BYTES: usize = 8 << 20;

/// Renders one revision, once for all the clusters that get the same spec.
pub struct SpecCache<'a> {
    renderer: &'a Renderer,
    tenant: &'a Tenant,
    /// By digest.
    recent: LruCache<Arc<str>, RenderedWork>,
    /// Of the specs that were rendered for the next commit.
    uncommitted_bytes: usize,
}

impl<'a> SpecCache<'a> {
    pub fn of(renderer: &'a Renderer, tenant: &'a Tenant) -> Self {
        Self {
            renderer,
            tenant,
            recent: LruCache::new(MAX_CACHED_SPECS),
            uncommitted_bytes: 0,
        }
    }

    /// Whether so much has been rendered that it must be committed now. If so, the count restarts.
    pub fn must_commit(&mut self) -> bool {
        let is_full = self.uncommitted_bytes >= MAX_SPEC_BYTES;
        if is_full {
            self.uncommitted_bytes = 0;
        }
        is_full
    }

    /// `None` if the cluster can have no valid spec.
    fn valid_for(&mut self, cluster: &ManagedCluster) -> Option<&RenderedWork> {
        let digest = self.renderer.spec_digest(cluster, self.tenant).ok()?;
        if !self.recent.contains_key(&digest) {
            let spec = self.renderer.render(cluster, self.tenant).ok()?;
            while self.recent.iter().map(|(_, it)| it.bytes()).sum::<usize>() > MAX_SPEC_BYTES {
                self.recent.remove_lru();
            }
            let rendered = RenderedWork::new(&spec);
            self.uncommitted_bytes += rendered.bytes();
            self.recent.insert(digest.clone(), rendered);
        }
        self.recent.get(&digest)
    }
}

/// The maps and sets are by cluster.
pub struct SetWorks {
    /// The name that a new work gets.
    name: String,
    pub records: BTreeMap<String, Arc<Record>>,
    pub observed: BTreeMap<String, Work>,
    /// Where a work that is not this set's has that name.
    pub name_taken: BTreeSet<String>,
}

impl SetWorks {
    pub(super) fn observe(
        store: &Store,
        set: &NamespacedName,
        owned: &OwnedObjects,
        fleet: &Fleet,
    ) -> Result<Self, Error> {
        let name = replica_set::work_name(&set.namespace, &set.name);
        // The works and the clusters are both in the order of the clusters' names, so one pass pairs
        // them.
        let mut clusters = fleet.clusters.iter().peekable();
        let (mut works, mut without_work) = (Vec::<(&Arc<Record>, Work)>::new(), Vec::new());
        works.reserve(owned.works.len());
        for record in owned.works.values() {
            let cluster = record.key().namespace.as_str();
            while let Some((skipped, _)) = clusters.next_if(|(name, _)| name.as_str() < cluster) {
                without_work.push(skipped);
            }
            let found = clusters.next_if(|(name, _)| *name == cluster);
            let found = found
                .map(|(_, it)| it)
                .or_else(|| fleet.clusters.get(cluster));
            let reachability = found.map(|it| Reachability::of(&it.status));
            let work = observe(record, reachability.unwrap_or_default(), works.last())?;
            match works
                .last_mut()
                .filter(|(first, _)| first.key().namespace == cluster)
            {
                None => works.push((record, work)),
                // If two works on one cluster have the set's label, prefer the one that the hub made.
                Some(first) if first.0.cluster_progress() == Ok(None) => *first = (record, work),
                Some(_) => {}
            }
        }
        without_work.extend(clusters.map(|(name, _)| name));
        let cluster = |record: &Record| record.key().namespace.to_string();
        let records = works.iter().map(|(it, _)| (cluster(it), Arc::clone(it)));
        let records = records.collect();
        let observed = works.into_iter().map(|(it, work)| (cluster(it), work));
        let observed = observed.collect();
        let view = store.view();
        let name_taken = without_work
            .into_iter()
            .filter(|cluster| view.get(Works::RESOURCE, cluster, &name).is_some())
            .cloned()
            .collect();
        Ok(Self {
            name,
            records,
            observed,
            name_taken,
        })
    }

    /// Each write fails if the work's spec or metadata is not what the planner saw.
    pub(super) async fn writes_for(
        &self,
        registry: &Registry,
        set: &Record,
        action: RolloutAction,
        specs: &mut SpecCache<'_>,
        fleet: &Fleet,
    ) -> Result<Vec<Write>, Error> {
        let (RolloutAction::Write { cluster, .. }
        | RolloutAction::Relabel { cluster, .. }
        | RolloutAction::Remove { cluster }) = &action;
        let cluster = cluster.clone();
        let current = self.records.get(&cluster);
        match (action, current) {
            (
                RolloutAction::Write {
                    labels,
                    cluster_progress,
                    ..
                },
                _,
            ) => {
                let new = || ObjectMeta {
                    name: self.name.clone(),
                    namespace: cluster.clone(),
                    ..ObjectMeta::default()
                };
                let mut metadata =
                    current.map_or_else(new, |current| current.meta().to_object_meta());
                set_labels_and_progress(&mut metadata, labels, Some(cluster_progress));
                let target = fleet.clusters.get(&cluster);
                if current.is_none_or(|current| !is_imported(current))
                    && let Some(spec) = target.and_then(|target| specs.valid_for(target))
                    && let Some(write) = spec.write(current.map(AsRef::as_ref), metadata.clone())
                {
                    return Ok(vec![write]);
                }
                let rendered = target.map(|target| specs.renderer.render(target, specs.tenant));
                let spec = rendered.unwrap_or(Err("it is gone".into()));
                let spec =
                    spec.map_err(|why| Error::BadRequest(format!("cluster {cluster}: {why}")))?;
                let manifests = spec.workload.manifests.iter();
                specs.uncommitted_bytes += manifests.map(|it| it.json().len()).sum::<usize>();
                spec_write(
                    registry,
                    current,
                    ManifestWork {
                        metadata,
                        spec,
                        ..ManifestWork::default()
                    },
                )
                .await
            }
            (
                RolloutAction::Relabel {
                    labels,
                    cluster_progress,
                    ..
                },
                Some(current),
            ) => Ok(vec![Write::metadata(current, |meta| {
                set_labels_and_progress(meta, labels, cluster_progress)
            })]),
            (RolloutAction::Remove { .. }, Some(current)) => {
                registry.prepare_delete(current, &DeleteOptions::for_works_of(set))
            }
            (_, None) => Ok(Vec::new()),
        }
    }
}

/// The general way to write a work. Unlike [`RenderedWork::write`], it reads the stored spec.
async fn spec_write(
    registry: &Registry,
    current: Option<&Arc<Record>>,
    mut work: ManifestWork,
) -> Result<Vec<Write>, Error> {
    let rendered = canonical::digest(&work.spec.canonical_json());
    let mut stored = rendered.clone();
    if let Some(current) = current {
        let before = registry.store().spec::<Works>(current).await?;
        // Without these, a Job that finished before the import would run again.
        let imported = is_imported(current);
        let objects = &mut work.spec.roadstead.objects;
        let finished = before
            .roadstead
            .objects
            .iter()
            .filter(|config| imported && config.finished.is_some());
        let carried: Vec<_> = finished
            .filter(|config| !objects.contains(config))
            .cloned()
            .collect();
        let changed = !carried.is_empty();
        objects.extend(carried);
        if before == work.spec {
            stored = current.spec_digest().into();
        } else if changed {
            stored = canonical::digest(&work.spec.canonical_json());
        }
    }
    let write = registry.prepare::<Works>(current, &work).await?;
    let write = write
        .or_else(|| current.map(|current| Write::touch(current).if_desired_unchanged(current)));
    Ok(Vec::from_iter(write.map(|write| {
        match stored == rendered {
            true => write.clear_private(EQUIVALENT_DIGEST),
            false => write.set_private(EQUIVALENT_DIGEST, format!("{stored}={rendered}")),
        }
    })))
}

/// The digest of the rendered spec that a work's own counts as.
pub fn rendered_digest(work: &Record) -> &str {
    let alias = work
        .private(EQUIVALENT_DIGEST)
        .and_then(|pair| pair.split_once('='));
    let alias = alias.filter(|(stored, _)| *stored == work.spec_digest());
    alias.map_or(work.spec_digest(), |(_, rendered)| rendered)
}

/// Whether the work came from an import, so that its stored spec may differ from the rendered one.
fn is_imported(work: &Record) -> bool {
    work.cluster_progress() == Ok(None) || work.private(EQUIVALENT_DIGEST).is_some()
}

fn set_labels_and_progress(
    meta: &mut ObjectMeta,
    labels: Labels,
    cluster_progress: Option<ClusterProgress>,
) {
    meta.labels = labels;
    cluster_progress.inspect(|cluster_progress| cluster_progress.write(meta));
}

/// `previous` is the work before this one, which usually has the same progress.
fn observe(
    record: &Record,
    reachability: Reachability,
    previous: Option<&(&Arc<Record>, Work)>,
) -> Result<Work, Error> {
    let meta = record.meta();
    let report = record
        .work_summary()
        .filter(|report| report.health.observed_generation == meta.generation);
    // An error here would leave the set's last status standing, so the planner reports it.
    let progress = match previous {
        Some((other, work))
            if other.meta().annotations == meta.annotations
                && work.unreadable_progress.is_none() =>
        {
            Ok(work.cluster_progress.clone())
        }
        _ => record.cluster_progress(),
    };
    let (cluster_progress, unreadable_progress) = match progress {
        Ok(cluster_progress) => (cluster_progress, None),
        Err(unreadable) => (None, Some(unreadable)),
    };
    Ok(Work {
        labels: meta.labels.clone(),
        cluster_progress,
        unreadable_progress,
        spec_digest: rendered_digest(record).into(),
        health: record.work_health(reachability),
        applied: report.is_some_and(|report| report.applied == ConditionStatus::True),
        available: report.is_some_and(|report| report.available == ConditionStatus::True),
        rules: report
            .and_then(|report| report.rules.as_deref().copied())
            .unwrap_or_default(),
        suspended: record.read_spec::<Works>()?.roadstead.suspend,
        held: record.private(HELD).is_some(),
        restored: record.private(RESTORED).is_some(),
        deletion_time: meta.deletion_timestamp,
    })
}
