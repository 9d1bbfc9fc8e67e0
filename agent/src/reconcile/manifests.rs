//! A work's manifests, held as the text of its spec and parsed one at a time. The desired state
//! owns them, and every stage reads them through it.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::OnceLock,
};

use roadstead_model::{
    api::data::{self, RemovalCause},
    canonical,
    health::probes::PodTemplate,
    kubernetes::{
        builtin,
        helm::{self, Hook},
        manifest::{Identity, text},
        workloads,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{object::body, order::Rank};
use crate::packed_json::{self, PackedJson};

/// The API server's fixed limit on a request's body. A longer manifest is never parsed whole.
pub const MAX_MANIFEST_BYTES: usize = 3 << 20;

pub struct Manifests {
    spec: PackedJson,
    summaries: Vec<ManifestSummary>,
    pod_templates: Vec<PodTemplate>,
    /// The group and kind that each CustomResourceDefinition defines.
    defined_kinds: Vec<(String, String)>,
    most_parsed_bytes: usize,
    digest: OnceLock<String>,
}

/// What the stages ask of a manifest too often to parse it each time.
pub struct ManifestSummary {
    /// Its place in the spec's text.
    range: Range<usize>,
    /// Group, version, kind, namespace and name.
    identity: [Box<str>; 5],
    pub wave: i64,
    pub rank: Rank,
    pub hook: Option<Box<Hook>>,
    /// For a hook whose object another manifest describes too.
    pub shared_name: Option<SharedName>,
    pub runs_once: bool,
    /// An annotation asks Helm to keep the object.
    pub is_kept_by_helm: bool,
    /// An annotation asks Helm or Argo CD to keep the object when its work is deleted.
    pub is_kept_on_delete: bool,
    pub withheld_ttl: Option<u64>,
    pub replicas: Option<i64>,
    /// See [`packed_json::parsed_bytes`].
    pub parsed_bytes: usize,
}

/// Whose name a hook has. They share one ledger entry, and take turns with the object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SharedName {
    WithHooks,
    /// With the ordinary manifest at this position, and perhaps with hooks too.
    WithManifest(usize),
}

/// As much of an oversized manifest as it takes to name it, and to keep its object.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    api_version: Option<String>,
    kind: Option<String>,
    metadata: Option<HeadMetadata>,
}

#[derive(Serialize, Deserialize)]
struct HeadMetadata {
    name: Option<String>,
    namespace: Option<String>,
    annotations: Option<BTreeMap<String, Option<String>>>,
}

fn parse(json: &str) -> serde_json::Result<Value> {
    if json.len() <= MAX_MANIFEST_BYTES {
        return canonical::manifest_from_slice(json.as_bytes());
    }
    let head: Head = canonical::from_slice(json.as_bytes())?;
    Ok(canonical::to_value(&head))
}

/// Where `part`, which was borrowed from `whole`, lies in it.
pub fn range_in(whole: &str, part: &RawValue) -> Range<usize> {
    let start = part.get().as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.get().len()
}

impl ManifestSummary {
    fn of(manifest: &Value, range: Range<usize>, parsed_bytes: usize) -> Self {
        let it = Identity::of(manifest);
        Self {
            range,
            identity: [it.group, it.version, it.kind, it.namespace, it.name].map(Box::from),
            wave: helm::sync_wave(manifest),
            rank: Rank::of(it.group, it.kind),
            hook: Hook::of(manifest).map(Box::new),
            shared_name: None,
            runs_once: workloads::runs_once(manifest),
            is_kept_by_helm: helm::is_kept(manifest),
            is_kept_on_delete: data::is_kept(manifest, RemovalCause::Delete),
            withheld_ttl: body::withheld_ttl(manifest),
            replicas: manifest["spec"]["replicas"].as_i64(),
            parsed_bytes,
        }
    }

    pub fn identity(&self) -> Identity<'_> {
        let [group, version, kind, namespace, name] = &self.identity;
        Identity {
            group,
            version,
            kind,
            namespace,
            name,
        }
    }

    pub fn is_oversized(&self) -> bool {
        self.range.len() > MAX_MANIFEST_BYTES
    }
}

impl Manifests {
    /// `listed` are borrowed from `json`, which is the text of `spec`. The error is the byte at
    /// which a manifest cannot be read.
    pub fn read(spec: PackedJson, json: &str, listed: &[&RawValue]) -> Result<Self, usize> {
        let mut manifests = Self {
            spec,
            summaries: Vec::with_capacity(listed.len()),
            pod_templates: Vec::new(),
            defined_kinds: Vec::new(),
            most_parsed_bytes: 0,
            digest: OnceLock::new(),
        };
        for raw in listed {
            let range = range_in(json, raw);
            let manifest = parse(raw.get()).map_err(|error| range.start + error.column())?;
            if Identity::of(&manifest).is("apiextensions.k8s.io", "CustomResourceDefinition") {
                let spec = &manifest["spec"];
                let (group, kind) = (text(&spec["group"]), text(&spec["names"]["kind"]));
                manifests.defined_kinds.push((group.into(), kind.into()));
            }
            manifests.pod_templates.extend(PodTemplate::of(&manifest));
            let bytes = packed_json::parsed_bytes(raw.get());
            manifests.most_parsed_bytes = manifests.most_parsed_bytes.max(bytes);
            (manifests.summaries).push(ManifestSummary::of(&manifest, range, bytes));
        }
        if manifests.summaries.iter().any(|it| it.hook.is_some()) {
            manifests.find_shared_names();
        }
        Ok(manifests)
    }

    fn find_shared_names(&mut self) {
        let mut by_object: HashMap<_, Vec<usize>> = HashMap::new();
        for (ordinal, summary) in self.summaries.iter().enumerate() {
            let it = summary.identity();
            let namespace =
                (!builtin::is_cluster_scoped(it.group, it.kind)).then_some(it.namespace);
            if summary.hook.as_ref().is_none_or(|hook| hook.ever_runs()) {
                let object = (it.group, it.kind, namespace, it.name);
                by_object.entry(object).or_default().push(ordinal);
            }
        }
        let shared: Vec<_> = by_object.into_values().filter(|it| it.len() > 1).collect();
        for ordinals in shared {
            let (hooks, ordinary): (Vec<usize>, Vec<usize>) =
                (ordinals.iter()).partition(|ordinal| self.summaries[**ordinal].hook.is_some());
            let with = ordinary.first().copied();
            let with = with.map_or(SharedName::WithHooks, SharedName::WithManifest);
            for ordinal in hooks {
                self.summaries[ordinal].shared_name = Some(with);
            }
        }
    }

    /// The text of the whole spec.
    pub fn spec(&self) -> &PackedJson {
        &self.spec
    }

    /// In the spec's order.
    pub fn summaries(&self) -> &[ManifestSummary] {
        &self.summaries
    }

    /// The result may take a hundred megabytes. To keep it across an API call, reserve that in the
    /// memory budget first.
    pub fn parse(&self, ordinal: usize) -> Value {
        let json = self.spec.slice(self.summaries[ordinal].range.clone());
        parse(&json).expect("it was parsed when the spec was read")
    }

    pub fn pod_templates(&self) -> &[PodTemplate] {
        &self.pod_templates
    }

    pub fn defines_kind(&self, group: &str, kind: &str) -> bool {
        (self.defined_kinds.iter()).any(|defined| defined.0 == group && defined.1 == kind)
    }

    /// Of the manifest that takes the most memory when it is parsed.
    pub fn most_parsed_bytes(&self) -> usize {
        self.most_parsed_bytes
    }

    /// The digest of the list of manifests. The ledger's hook log holds it, so it must not change.
    pub fn digest(&self) -> &str {
        self.digest.get_or_init(|| {
            let mut list = vec![b'['];
            for (ordinal, summary) in self.summaries.iter().enumerate() {
                list.extend((ordinal > 0).then_some(b','));
                match summary.is_oversized() {
                    true => list.extend(self.spec.slice(summary.range.clone()).bytes()),
                    false => list.extend(canonical::to_bytes(&self.parse(ordinal))),
                }
            }
            list.push(b']');
            canonical::digest(&list)
        })
    }
}
