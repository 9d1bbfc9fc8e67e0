//! The changes that a platform or an operator is meant to make to fields that a manifest sets. The
//! writer keeps them in a repair, so that they are not drift.

use roadstead_expr::path::{self, Path, Step};
use roadstead_model::kubernetes::manifest::{Identity, items, text};
use serde_json::Value;

use crate::reconcile::{desired::DEFAULT_MANAGER_PREFIX, object::managed_fields};

/// The field managers of people's tools and of installers. The API server takes a default name from
/// the client's `User-Agent`.
const TOOL_PREFIXES: [&str; 10] = [
    "kubectl",
    "helm",
    "argocd",
    "k9s",
    "Mozilla",
    "node-fetch",
    "dashboard",
    "headlamp",
    "curl",
    DEFAULT_MANAGER_PREFIX,
];

/// Whether the live value is one that a platform may make of the manifest's.
type Rule = fn(wanted: &Value, live: &Value) -> bool;

/// Copies the platforms' values into `body`. Returns whether there was one, in which case `body`
/// needs the revision of `live` as a precondition.
pub fn keep(body: &mut Value, live: &Value, manager: &str) -> bool {
    let mut has_copied = false;
    for (in_body, in_live, rule) in fields(body, live) {
        let is_platforms = managed_fields::managers(live).any(|owner| {
            let name = owner.name();
            let is_tool = name == "oc" || TOOL_PREFIXES.iter().any(|it| name.starts_with(it));
            name != manager && !is_tool && owner.owns(live, &in_live)
        });
        if let (Some(wanted), Some(value)) =
            (path::get_mut(body, &in_body), path::get(live, &in_live))
            && is_platforms
            && rule(wanted, value)
        {
            wanted.clone_from(value);
            has_copied = true;
        }
    }
    has_copied
}

/// Each field's path in `body` and in `live`, and its rule.
fn fields(body: &Value, live: &Value) -> Vec<(Path, Path, Rule)> {
    let keys = |path: &str| -> Path { path.split('.').map(|key| Step::Key(key.into())).collect() };
    let only = |path: &str, rule: Rule| vec![(keys(path), keys(path), rule)];
    let Identity { group, kind, .. } = Identity::of(body);
    match (group, kind) {
        ("", "ServiceAccount") => only("imagePullSecrets", has_additions),
        ("apiextensions.k8s.io", _) => {
            only("spec.conversion.webhook.clientConfig.caBundle", is_injected)
        }
        ("apiregistration.k8s.io", _) => only("spec.caBundle", is_injected),
        ("admissionregistration.k8s.io", _) => {
            let rules: [(&str, Rule); 4] = [
                ("clientConfig.caBundle", is_injected),
                ("failurePolicy", fails_closed),
                ("namespaceSelector", has_exclusions),
                ("objectSelector", has_exclusions),
            ];
            let at =
                |index, field| [keys("webhooks"), vec![Step::Index(index)], keys(field)].concat();
            let webhooks = items(&body["webhooks"]).iter().enumerate();
            let positions = webhooks.filter_map(|(in_body, webhook)| {
                let mut live = items(&live["webhooks"]).iter();
                Some((in_body, live.position(|it| it["name"] == webhook["name"])?))
            });
            let of_webhook = |(in_body, in_live)| {
                rules.map(|(field, rule)| (at(in_body, field), at(in_live, field), rule))
            };
            positions.flat_map(of_webhook).collect()
        }
        _ => Vec::new(),
    }
}

/// OpenShift adds the secret for its own registry to every ServiceAccount.
fn has_additions(wanted: &Value, live: &Value) -> bool {
    items(wanted).iter().all(|it| items(live).contains(it))
}

/// cert-manager and others replace a placeholder, and renew what they put there.
fn is_injected(_: &Value, live: &Value) -> bool {
    !text(live).is_empty()
}

/// Istio ships a webhook that fails open, so that it cannot block its own install, and closes it
/// once it serves.
fn fails_closed(_: &Value, live: &Value) -> bool {
    live == "Fail"
}

/// AKS, GKE and Gardener keep webhooks away from their own namespaces.
fn has_exclusions(wanted: &Value, live: &Value) -> bool {
    let [ours, all] = [wanted, live].map(|selector| &selector["matchExpressions"]);
    let labels = |selector: &Value| selector["matchLabels"].as_object().cloned();
    let is_allowed = |expression: &Value| {
        items(ours).contains(expression)
            || matches!(text(&expression["operator"]), "NotIn" | "DoesNotExist")
    };
    labels(wanted).unwrap_or_default() == labels(live).unwrap_or_default()
        && has_additions(ours, all)
        && items(all).iter().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_platforms_expected_change_is_kept() {
        let selector = |operator| json!({"matchExpressions": [{"key": "a", "operator": operator}]});
        for (manager, field, wanted, live, is_kept) in [
            (
                "istiod",
                "failurePolicy",
                json!("Ignore"),
                json!("Fail"),
                true,
            ),
            (
                "istiod",
                "failurePolicy",
                json!("Fail"),
                json!("Ignore"),
                false,
            ),
            (
                "kubectl-edit",
                "failurePolicy",
                json!("Ignore"),
                json!("Fail"),
                false,
            ),
            (
                "ours",
                "failurePolicy",
                json!("Ignore"),
                json!("Fail"),
                false,
            ),
            (
                "aks",
                "namespaceSelector",
                json!({}),
                selector("DoesNotExist"),
                true,
            ),
            (
                "aks",
                "namespaceSelector",
                json!({}),
                selector("Exists"),
                false,
            ),
            (
                "aks",
                "namespaceSelector",
                selector("Exists"),
                json!({}),
                false,
            ),
            (
                "aks",
                "namespaceSelector",
                json!({}),
                json!({"matchLabels": {"a": "b"}}),
                false,
            ),
            ("aks", "rules", json!([]), json!([{}]), false),
        ] {
            let fields = json!({"f:webhooks": {r#"k:{"name":"a"}"#: {format!("f:{field}"): {}}}});
            let object = json!({
                "metadata": {"managedFields": [{"manager": manager, "fieldsV1": fields}]},
                "webhooks": [{"name": "other"}, {"name": "a", field: live}],
            });
            let api_version = "admissionregistration.k8s.io/v1";
            let mut body =
                json!({"apiVersion": api_version, "webhooks": [{"name": "a", field: wanted}]});
            assert_eq!(keep(&mut body, &object, "ours"), is_kept, "{object}");
            assert_eq!(
                body["webhooks"][0][field],
                if is_kept { live } else { wanted }
            );
        }
    }
}
