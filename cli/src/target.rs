//! Resolves arguments such as `KIND/NAME` to the address of an object on the hub. Most commands
//! start here.

use std::fmt;

use anyhow::{anyhow, bail};
use roadstead_model::{
    api::{add_on, batch, replica_set},
    kubernetes::manifest::{Identity, text},
};
use serde_json::Value;

use crate::args::{self, Global, Scope, Usage};
use crate::hub::{Hub, Query, Resource};
use crate::{kinds, output};

/// An object's address. A work's namespace is empty until its cluster is known.
#[derive(Debug, Clone)]
pub struct CommandTarget<'a> {
    pub resource: &'a Resource,
    pub namespace: String,
    pub name: String,
}

impl<'a> CommandTarget<'a> {
    /// Reads `NAME…`, `KIND/NAME…` or `KIND NAME…`. A bare name is a work's.
    pub fn parse_all(hub: &'a Hub, words: &[String], scope: Scope) -> anyhow::Result<Vec<Self>> {
        let (kind, words) = match words {
            [kind, names @ ..] if !names.is_empty() && hub.knows(kind) => (kind.as_str(), names),
            _ => (kinds::WORK, words),
        };
        let parse = |word: &String| {
            let (kind, name) = word.split_once('/').unwrap_or((kind, word));
            let resource = hub.resource(kind)?;
            Ok(Self {
                resource,
                namespace: namespace(hub, resource, scope)?,
                name: args::name(name).map_err(|cause| Usage(format!("{word:?}: {cause}")))?,
            })
        };
        words.iter().map(parse).collect()
    }

    pub fn job(hub: &'a Hub, global: &Global, name: String) -> anyhow::Result<Self> {
        Ok(Self {
            resource: hub.resource(batch::KIND)?,
            namespace: (global.namespace.as_deref())
                .unwrap_or(hub.default_namespace())
                .into(),
            name,
        })
    }

    /// The replica set through which the hub rolls an add-on out.
    pub fn add_on_set(hub: &'a Hub, add_on: &str) -> anyhow::Result<Self> {
        Ok(Self {
            resource: hub.resource(replica_set::KIND)?,
            namespace: add_on::NAMESPACE.into(),
            name: add_on.into(),
        })
    }

    pub fn cluster(hub: &'a Hub, name: &str) -> anyhow::Result<Self> {
        Ok(Self {
            resource: hub.resource(kinds::CLUSTER)?,
            namespace: String::new(),
            name: name.into(),
        })
    }

    pub fn add_on(hub: &'a Hub, name: &str) -> anyhow::Result<Self> {
        Ok(Self {
            resource: hub.resource(add_on::kind::ADD_ON)?,
            namespace: String::new(),
            name: name.into(),
        })
    }

    pub fn of(resource: &'a Resource, object: &Value) -> Self {
        let Identity {
            namespace, name, ..
        } = Identity::of(object);
        Self {
            resource,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    /// Whether this can match only one object.
    pub fn is_exact(&self) -> bool {
        !self.resource.namespaced || !self.namespace.is_empty()
    }

    pub fn path(&self) -> String {
        self.resource.path(&self.namespace, &self.name)
    }

    pub fn query(&self) -> Query<'_> {
        Query::named(self.resource, &self.namespace, &self.name)
    }

    /// Finds the cluster of a work whose name is used on only one.
    pub async fn locate(mut self, hub: &Hub) -> anyhow::Result<Self> {
        if self.is_exact() {
            return Ok(self);
        }
        match &self.clusters(hub).await?[..] {
            [] => return Err(self.not_found()),
            [only] => self.namespace.clone_from(only),
            several => bail!(Usage(format!(
                "{self} is on several clusters; choose one with --cluster: {}",
                output::first_few(several.iter().cloned(), 10, ", ")
            ))),
        }
        Ok(self)
    }

    /// The clusters that have a work of this name.
    pub async fn clusters(&self, hub: &Hub) -> anyhow::Result<Vec<String>> {
        let query = Query {
            as_table: true,
            ..self.query()
        };
        let namespace = |row: Value| text(&row["object"]["metadata"]["namespace"]).to_owned();
        let clusters = hub
            .list(query, namespace)
            .await
            .map_err(anyhow::Error::from);
        clusters.map_err(|error| match crate::hub::is_forbidden(&error) {
            true => error.context(format!(
                "a bare name is a work's; for another kind, write appwrapper/{0} or rollout/{0}",
                self.name
            )),
            false => error,
        })
    }

    pub async fn fetch(&self, hub: &Hub) -> anyhow::Result<Value> {
        hub.get(&self.path()).await?.ok_or_else(|| self.not_found())
    }

    pub fn not_found(&self) -> anyhow::Error {
        anyhow!("there is no {self}")
    }
}

impl fmt::Display for CommandTarget<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&label(&self.resource.kind, &self.namespace, &self.name))
    }
}

/// For example `manifestwork/shop on c1`.
pub fn label(kind: &str, namespace: &str, name: &str) -> String {
    let label = format!("{}/{name}", kind.to_lowercase());
    match namespace {
        "" => label,
        add_on::NAMESPACE if kind == replica_set::KIND => format!("addon/{name}"),
        cluster if kinds::is_on_cluster(kind) => format!("{label} on {cluster}"),
        namespace => format!("{label} in {namespace}"),
    }
}

/// The namespace to look in, or "" for all.
///
/// The kubeconfig context's namespace is never taken as a work's cluster, because it is usually set
/// for other reasons.
pub fn namespace(hub: &Hub, resource: &Resource, scope: Scope) -> Result<String, Usage> {
    let namespace = if resource.is_on_cluster() {
        scope.work_cluster()?.unwrap_or_default()
    } else if scope.cluster.is_some() {
        return Err(Usage(format!(
            "--cluster selects works, not {}",
            resource.plural
        )));
    } else if resource.namespaced {
        scope.namespace.unwrap_or(hub.default_namespace())
    } else {
        ""
    };
    Ok(namespace.to_owned())
}
