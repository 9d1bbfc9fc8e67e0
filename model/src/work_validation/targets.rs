//! Which manifests a resource identifier may mean.
//!
//! Only the cluster knows a custom resource's plural and scope, so in doubt an identifier matches.

use std::collections::{HashMap, HashSet};

use crate::{
    api::work::{ResourceIdentifier, wildcard_matches},
    kubernetes::{
        builtin,
        manifest::{Identity, text},
        raw_manifest::RawManifest,
    },
};

pub(super) struct RuleTarget<'a> {
    pub identity: Identity<'a>,
    plural: String,
    /// `None` when the kind is neither built in nor defined in the work, and `plural` is a guess.
    cluster_scoped: Option<bool>,
}

pub(super) struct RuleTargets<'a> {
    all: Vec<RuleTarget<'a>>,
    plurals: HashSet<(&'a str, String)>,
}

impl<'a> RuleTargets<'a> {
    pub fn new(manifests: &'a [RawManifest]) -> Self {
        let definitions: HashMap<_, _> = manifests
            .iter()
            .filter(|manifest| {
                manifest
                    .identity()
                    .is("apiextensions.k8s.io", "CustomResourceDefinition")
            })
            .map(|definition| {
                let spec = &definition.parse()["spec"];
                let [group, kind, plural] = [
                    &spec["group"],
                    &spec["names"]["kind"],
                    &spec["names"]["plural"],
                ]
                .map(|it| text(it).to_owned());
                ((group, kind), (plural, spec["scope"] == "Cluster"))
            })
            .collect();
        let target = |identity: Identity<'a>| match definitions
            .get(&(identity.group.into(), identity.kind.into()))
        {
            Some((plural, is_cluster_scoped)) => RuleTarget {
                identity,
                plural: plural.clone(),
                cluster_scoped: Some(*is_cluster_scoped),
            },
            None => RuleTarget {
                identity,
                plural: builtin::usual_plural(identity.kind),
                cluster_scoped: builtin::is_group(identity.group)
                    .then(|| builtin::is_cluster_scoped(identity.group, identity.kind)),
            },
        };
        let all: Vec<_> = manifests
            .iter()
            .map(RawManifest::identity)
            .map(target)
            .collect();
        let plurals = all
            .iter()
            .map(|found| (found.identity.group, found.plural.clone()))
            .collect();
        Self { all, plurals }
    }

    pub fn matching(&self, pattern: &ResourceIdentifier) -> impl Iterator<Item = &RuleTarget<'a>> {
        let is_usual = self
            .plurals
            .contains(&(pattern.group.as_str(), pattern.resource.clone()));
        let may_be_irregular =
            !is_usual && crate::kubernetes::names::dns_label(&pattern.resource).is_ok();
        self.all.iter().filter(move |target| {
            let Identity {
                group,
                kind,
                namespace,
                name,
                ..
            } = target.identity;
            if !wildcard_matches(&pattern.name, name) || group != pattern.group {
                return false;
            }
            let is_singular = kind.eq_ignore_ascii_case(&pattern.resource) && !kind.ends_with('s');
            let irregular = may_be_irregular && target.cluster_scoped.is_none() && !is_singular;
            let in_namespace = target.cluster_scoped != Some(true)
                && wildcard_matches(&pattern.namespace, namespace);
            let in_cluster =
                target.cluster_scoped != Some(false) && wildcard_matches(&pattern.namespace, "");
            (target.plural == pattern.resource || irregular) && (in_namespace || in_cluster)
        })
    }

    /// Says that nothing matches, and what was probably meant.
    pub fn explain_miss(&self, pattern: &ResourceIdentifier) -> String {
        let miss = format!("{:?} matches none of the manifests", pattern.to_string());
        let meant = self.all.iter().find(|target| {
            wildcard_matches(&pattern.name, target.identity.name)
                && [target.identity.kind, &target.plural]
                    .iter()
                    .any(|word| word.eq_ignore_ascii_case(&pattern.resource))
        });
        let Some(RuleTarget {
            identity,
            plural,
            cluster_scoped,
        }) = meant
        else {
            return miss;
        };
        let namespace = if *cluster_scoped == Some(true) {
            ""
        } else {
            identity.namespace
        };
        format!(
            "{miss} ({identity} has group {:?}, resource {plural:?} and namespace {namespace:?})",
            identity.group
        )
    }
}
