//! API discovery: which resources the hub serves, their paths, and the names by which a user can
//! refer to them.

use anyhow::bail;
use futures::future::try_join_all;
use http::StatusCode;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use roadstead_model::{
    api::{HUB_GROUPS, add_on, batch, replica_set, work},
    kubernetes::manifest::{Identity, items, text},
};
use serde_json::Value;

use super::{Error, Hub};
use crate::args::Usage;
use crate::kinds::{self, KindHandler};

/// The hub puts each of its resources in this category. A group alone proves nothing: behind a
/// management cluster, Open Cluster Management's CRDs may serve one group while Roadstead serves
/// another.
const CATEGORY: &str = "roadstead";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// One kind in one version.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resource {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    pub(super) short_names: Vec<String>,
    pub(super) is_ours: bool,
}

impl Resource {
    pub fn handler(&self) -> &'static dyn KindHandler {
        kinds::of(&self.group, &self.kind)
    }

    pub fn is_work(&self) -> bool {
        self.group == work::GROUP && self.kind == kinds::WORK
    }

    pub fn is_on_cluster(&self) -> bool {
        kinds::is_on_cluster(&self.kind)
    }

    /// Whether the kind has the subresources `log` and `warnings`.
    pub fn has_pods(&self) -> bool {
        self.is_on_cluster()
            || [replica_set::KIND, batch::KIND, add_on::kind::ADD_ON].contains(&self.kind.as_str())
    }

    /// What a namespace means for this kind.
    pub fn namespace_word(&self) -> &'static str {
        if self.is_on_cluster() {
            "cluster"
        } else {
            "namespace"
        }
    }

    /// The path of the objects in one namespace, or in all for "".
    pub fn collection(&self, namespace: &str) -> String {
        let mut segments = vec!["apis", &self.group, &self.version];
        if !namespace.is_empty() {
            segments.extend(["namespaces", namespace]);
        }
        segments.push(&self.plural);
        segments.into_iter().map(segment).collect()
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        self.collection(namespace) + &segment(name)
    }

    fn answers_to(&self, word: &str) -> bool {
        let word = word.to_lowercase();
        let (name, group) = word.split_once('.').unwrap_or((&word, &self.group));
        group == self.group
            && (name == self.plural
                || name.eq_ignore_ascii_case(&self.kind)
                || self.short_names.iter().any(|short| short == name)
                || self.handler().aliases().contains(&name))
    }
}

fn segment(text: &str) -> String {
    format!("/{}", utf8_percent_encode(text, ESCAPED))
}

/// The resources of the groups that a hub may serve, each group's preferred version first.
pub(super) async fn discover(hub: &Hub) -> Result<Vec<Resource>, Error> {
    let groups = match hub.get("/apis").await {
        Err(Error::InvalidResponse { .. }) => None,
        answer => answer?,
    }
    .unwrap_or_default();
    let versions = items(&groups["groups"])
        .iter()
        .filter(|group| HUB_GROUPS.contains(&text(&group["name"])))
        .flat_map(|group| {
            let versions = items(&group["versions"]).iter();
            versions.map(|version| (text(&group["name"]), text(&version["version"])))
        });
    let lists = try_join_all(versions.map(|(group, version)| async move {
        let path = format!("/apis{}{}", segment(group), segment(version));
        let list = hub.get(&path).await.map_err(|error| {
            if error.has_code(StatusCode::SERVICE_UNAVAILABLE) {
                hub.unreachable(format!("{group}/{version} is unavailable"))
            } else {
                error
            }
        })?;
        Ok(resources(group, version, &list.unwrap_or_default()))
    }));
    Ok(lists.await?.concat())
}

fn resources(group: &str, version: &str, list: &Value) -> Vec<Resource> {
    let listed = items(&list["resources"]).iter();
    listed
        .filter(|resource| !text(&resource["name"]).contains('/'))
        .map(|resource| Resource {
            group: group.to_owned(),
            version: version.to_owned(),
            kind: text(&resource["kind"]).to_owned(),
            plural: text(&resource["name"]).to_owned(),
            namespaced: resource["namespaced"] == true,
            short_names: (items(&resource["shortNames"]).iter())
                .map(|name| text(name).to_owned())
                .collect(),
            is_ours: items(&resource["categories"]).iter().any(|c| c == CATEGORY),
        })
        .collect()
}

impl Hub {
    pub fn knows(&self, word: &str) -> bool {
        self.resources
            .iter()
            .any(|resource| resource.answers_to(word))
    }

    /// The resource that a user means by a word such as `mw`, `works` or `ManifestWork`.
    pub fn resource(&self, word: &str) -> anyhow::Result<&Resource> {
        if let Some(resource) = self.find(|resource| resource.answers_to(word))? {
            return Ok(resource);
        }
        let mut served: Vec<_> = self.ours().map(|resource| &*resource.plural).collect();
        served.sort_unstable();
        served.dedup();
        let served = served.join(", ");
        Err(Usage(format!("the hub has no kind {word:?}; it has {served}")).into())
    }

    pub fn works(&self) -> anyhow::Result<&Resource> {
        self.resource(kinds::WORK)
    }

    /// The resource that an object belongs to.
    pub fn resource_for(&self, object: &Identity) -> anyhow::Result<&Resource> {
        let Identity {
            group,
            version,
            kind,
            ..
        } = *object;
        let same_kind = |resource: &Resource| resource.group == group && resource.kind == kind;
        if let Some(resource) = self.find(|r| same_kind(r) && r.version == version)? {
            return Ok(resource);
        }
        match self.find(same_kind)? {
            Some(other) => bail!(
                "the hub serves {kind} as {group}/{}, not {version}",
                other.version
            ),
            None => bail!("the hub does not serve {kind} in {group}"),
        }
    }

    fn ours(&self) -> impl Iterator<Item = &Resource> {
        self.resources.iter().filter(|resource| resource.is_ours)
    }

    fn find(&self, wanted: impl Fn(&Resource) -> bool) -> anyhow::Result<Option<&Resource>> {
        let found = self.ours().find(|resource| wanted(resource));
        if found.is_none()
            && let Some(foreign) = self.resources.iter().find(|resource| wanted(resource))
        {
            bail!(
                "at {}, {} is not served by Roadstead, so nothing was done",
                self.description,
                foreign.kind
            );
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn works() -> Resource {
        let list = json!({"resources": [
            {"name": "manifestworks", "kind": "ManifestWork", "namespaced": true, "shortNames": ["mw"]},
            {"name": "manifestworks/status", "kind": "ManifestWork"},
        ]});
        let [works] = resources(work::GROUP, "v1", &list).try_into().unwrap();
        works
    }

    #[test]
    fn a_kind_answers_to_the_names_that_kubectl_takes() {
        let qualified = format!("manifestworks.{}", work::GROUP);
        for word in [
            "mw",
            "ManifestWork",
            "manifestworks",
            "work",
            "works",
            &qualified,
        ] {
            assert!(works().answers_to(word), "{word}");
        }
        assert!(!works().answers_to("manifestworks.example.com"));
    }

    #[test]
    fn a_name_cannot_leave_its_place_in_the_path() {
        assert!(
            works()
                .path("a/b", "c?d#e")
                .ends_with("/namespaces/a%2Fb/manifestworks/c%3Fd%23e")
        );
    }
}
