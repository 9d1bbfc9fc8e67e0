//! Follows owner references to find the objects that descend from a work's own, for logs and
//! warnings.
//!
//! Only a chain of owner references that ends at a UID in the ledger counts. Anyone can put a
//! label on a pod, or write a selector that matches another's, so labels only narrow the search.

use std::collections::{BTreeMap, HashMap};

use futures::{FutureExt, future::BoxFuture};
use roadstead_model::{
    api::{
        diagnostics::{DiagnosticError, ObjectName},
        work::ResourceIdentifier,
    },
    kubernetes::{
        builtin,
        manifest::{Identity, items, text},
    },
};
use serde_json::Value;
use tokio::time::Instant;

use super::{Diagnostics, choice::Pod, error::refusal, executor::Executor};
use crate::{
    kubernetes::{Cluster, Query, Request, Verb},
    ledger::{ObjectEntry, Record},
};

/// A custom resource, its JobSet, a Job and a pod make a chain of four. The limit also stops a
/// cycle of references.
const MAX_CHAIN_LENGTH: usize = 6;
/// With more workloads in a namespace, one list of all its pods is cheaper than one for each.
const MAX_SELECTORS: usize = 8;

/// An object of the work.
#[derive(Debug, Clone)]
pub struct Root {
    pub id: ResourceIdentifier,
    pub version: String,
    pub kind: String,
    pub uid: String,
}

impl Root {
    pub fn new(id: &ResourceIdentifier, entry: &ObjectEntry, uid: String) -> Self {
        Self {
            id: id.clone(),
            version: entry.version.clone(),
            kind: entry.kind.clone(),
            uid,
        }
    }

    pub fn name(&self) -> ObjectName {
        ObjectName {
            kind: self.kind.clone(),
            namespace: self.id.namespace.clone(),
            name: self.id.name.clone(),
        }
    }
}

/// An object that the work only observes has no UID in the ledger, and so is not among them.
pub async fn pod_owners(
    cluster: &dyn Cluster,
    record: &Record,
) -> Result<Vec<Root>, DiagnosticError> {
    let executor = Executor::of(record)?;
    let mut roots = Vec::new();
    for (id, entry) in &record.entries {
        let Some(uid) = entry.uid.clone().filter(|_| may_own_pods(id)) else {
            continue;
        };
        // `CreateOnly` adopts an object by merely reading it, so the executor's permission is
        // checked here. An exclusive object is never adopted.
        if entry.exclusive || executor.may(cluster, "patch", id).await? {
            roots.push(Root::new(id, entry, uid));
        }
    }
    Ok(roots)
}

fn may_own_pods(id: &ResourceIdentifier) -> bool {
    match id.group.as_str() {
        "" => matches!(id.resource.as_str(), "pods" | "replicationcontrollers"),
        "apps" | "batch" => true,
        group => !builtin::is_group(group),
    }
}

/// `None` if the object does not exist, or the agent may not read it.
pub async fn get(
    cluster: &dyn Cluster,
    id: &ResourceIdentifier,
    version: &str,
) -> Result<Option<Value>, DiagnosticError> {
    let request = Request {
        id,
        version,
        verb: Verb::Get,
        as_user: None,
    };
    match cluster.send(request).await {
        Ok(reply) => Ok(Some(reply.object)),
        Err(error) if matches!(error.code(), Some(403..=405)) => Ok(None),
        Err(error) => Err(refusal(&format!("read {id}"), &error)),
    }
}

pub struct OwnerChain<'a> {
    diagnostics: &'a Diagnostics,
    pub roots: Vec<Root>,
    /// By UID: the position of the root that an object descends from, if any.
    known: HashMap<String, Option<usize>>,
    began: Instant,
}

impl<'a> OwnerChain<'a> {
    pub fn new(diagnostics: &'a Diagnostics, roots: Vec<Root>) -> Self {
        let positions = roots.iter().enumerate();
        Self {
            diagnostics,
            known: positions
                .map(|(at, root)| (root.uid.clone(), Some(at)))
                .collect(),
            roots,
            began: Instant::now(),
        }
    }

    /// The work's pods, or only the one named.
    pub async fn pods(mut self, name: &str) -> Result<Vec<Pod>, DiagnosticError> {
        let mut found = BTreeMap::new();
        for query in self.pod_queries().await? {
            let mut continue_from = String::new();
            loop {
                let page = self.diagnostics.cluster.list(&query, &continue_from).await;
                let page = page.map_err(|error| refusal("list pods", &error))?;
                for pod in page.objects() {
                    let pod = &pod.map_err(|error| refusal("list pods", &error))?;
                    let is_wanted = name.is_empty() || pod["metadata"]["name"] == name;
                    if is_wanted && self.root_of(pod, MAX_CHAIN_LENGTH).await?.is_some() {
                        let pod = Pod::read(pod);
                        found.insert(pod.uid.clone(), pod);
                    }
                }
                continue_from = page.continue_from;
                if continue_from.is_empty() {
                    break;
                }
            }
        }
        Ok(found.into_values().collect())
    }

    /// Together they find at least all of the work's pods.
    async fn pod_queries(&self) -> Result<Vec<Query>, DiagnosticError> {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for root in &self.roots {
            let roots = by_namespace.entry(root.id.namespace.as_str());
            roots.or_default().push(root);
        }
        let mut queries = Vec::new();
        for (namespace, roots) in by_namespace {
            let all = Query::core("pods", "Pod", namespace);
            // An object outside namespaces may own pods in any.
            if namespace.is_empty() {
                return Ok(vec![all]);
            }
            let mut narrow = Vec::new();
            if roots.len() <= MAX_SELECTORS {
                for root in &roots {
                    narrow.extend(self.narrow(root, all.clone()).await?);
                }
            }
            queries.extend(match narrow.len() == roots.len() {
                true => narrow,
                false => vec![all],
            });
        }
        Ok(queries)
    }

    async fn narrow(
        &self,
        root: &Root,
        mut query: Query,
    ) -> Result<Option<Query>, DiagnosticError> {
        match (root.id.group.as_str(), root.id.resource.as_str()) {
            ("", "pods") => query.field_selector = format!("metadata.name={}", root.id.name),
            ("apps", _) | ("batch", "jobs") => {
                let live = get(&self.diagnostics.cluster, &root.id, &root.version).await?;
                let live = live.unwrap_or_default();
                let labels = live["spec"]["selector"]["matchLabels"].as_object();
                let terms = labels.into_iter().flatten();
                let terms: Vec<_> = terms
                    .map(|(key, it)| format!("{key}={}", text(it)))
                    .collect();
                if terms.is_empty() {
                    return Ok(None);
                }
                query.label_selector = terms.join(",");
            }
            _ => return Ok(None),
        }
        Ok(Some(query))
    }

    /// The root that an event's involved object descends from.
    pub async fn root_of_subject(
        &mut self,
        subject: &Value,
    ) -> Result<Option<usize>, DiagnosticError> {
        self.follow(subject, text(&subject["namespace"]), MAX_CHAIN_LENGTH)
            .await
    }

    async fn root_of(
        &mut self,
        object: &Value,
        steps: usize,
    ) -> Result<Option<usize>, DiagnosticError> {
        let metadata = &object["metadata"];
        if let Some(&Some(root)) = self.known.get(text(&metadata["uid"])) {
            return Ok(Some(root));
        }
        for owner in items(&metadata["ownerReferences"]) {
            if let Some(root) = self
                .follow(owner, text(&metadata["namespace"]), steps)
                .await?
            {
                return Ok(Some(root));
            }
        }
        Ok(None)
    }

    fn follow<'s>(
        &'s mut self,
        reference: &'s Value,
        namespace: &'s str,
        steps: usize,
    ) -> BoxFuture<'s, Result<Option<usize>, DiagnosticError>> {
        async move {
            let uid = text(&reference["uid"]);
            if let Some(known) = self.known.get(uid) {
                return Ok(*known);
            }
            let Some(steps) = steps.checked_sub(1) else {
                return Ok(None);
            };
            let root = match self.fetch(reference, namespace).await? {
                // Another object may have taken the name.
                Some(object) if object["metadata"]["uid"] == uid => {
                    self.root_of(&object, steps).await?
                }
                _ => None,
            };
            self.known.insert(uid.to_owned(), root);
            Ok(root)
        }
        .boxed()
    }

    async fn fetch(
        &self,
        reference: &Value,
        namespace: &str,
    ) -> Result<Option<Value>, DiagnosticError> {
        let Identity {
            group,
            version,
            kind,
            ..
        } = Identity::of(reference);
        let discovery = self.diagnostics.engine.discovery();
        // Another owner's broken API group must not hide the work's pods.
        let Ok(Some(found)) = discovery.find(group, version, kind, self.began).await else {
            return Ok(None);
        };
        let id = ResourceIdentifier {
            group: group.to_owned(),
            resource: found.resource,
            namespace: if found.namespaced { namespace } else { "" }.to_owned(),
            name: text(&reference["name"]).to_owned(),
        };
        get(&self.diagnostics.cluster, &id, version).await
    }
}
