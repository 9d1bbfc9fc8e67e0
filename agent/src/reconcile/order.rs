//! The order in which kinds are applied. Removal runs in reverse.

const ADMISSION: &str = "admissionregistration.k8s.io";
const NETWORKING: &str = "networking.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";

/// Helm's order, which charts rely on. CRDs come early, as those in a chart's `crds/` do. Helm does
/// not know admission policies; they follow the webhooks, so that they cover custom resources.
const KINDS: [(&str, &str); 34] = [
    ("scheduling.k8s.io", "PriorityClass"),
    ("", "Namespace"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    (NETWORKING, "NetworkPolicy"),
    ("", "ResourceQuota"),
    ("", "LimitRange"),
    ("policy", "PodDisruptionBudget"),
    ("", "ServiceAccount"),
    ("", "Secret"),
    ("", "ConfigMap"),
    ("storage.k8s.io", "StorageClass"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    (RBAC, "ClusterRole"),
    (RBAC, "ClusterRoleBinding"),
    (RBAC, "Role"),
    (RBAC, "RoleBinding"),
    ("", "Service"),
    ("apps", "DaemonSet"),
    ("", "Pod"),
    ("", "ReplicationController"),
    ("apps", "ReplicaSet"),
    ("apps", "Deployment"),
    ("autoscaling", "HorizontalPodAutoscaler"),
    ("apps", "StatefulSet"),
    ("batch", "Job"),
    ("batch", "CronJob"),
    (NETWORKING, "IngressClass"),
    (NETWORKING, "Ingress"),
    ("apiregistration.k8s.io", "APIService"),
    (ADMISSION, "MutatingWebhookConfiguration"),
    (ADMISSION, "ValidatingWebhookConfiguration"),
    (ADMISSION, "ValidatingAdmissionPolicy"),
    (ADMISSION, "ValidatingAdmissionPolicyBinding"),
];

/// Objects of one rank are written concurrently.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(usize);

impl Rank {
    /// Custom resources, and built-in kinds that nothing depends on.
    const OTHER: Self = Self(KINDS.len());

    pub fn of(group: &str, kind: &str) -> Self {
        KINDS
            .iter()
            .position(|known| *known == (group, kind))
            .map_or(Self::OTHER, Self)
    }

    /// Whether a controller that the work installs may hold a finalizer on such an object.
    pub fn may_need_its_controller(self) -> bool {
        self == Self::OTHER || self == Self::of(NETWORKING, "Ingress")
    }

    pub fn is_webhook_configuration(self) -> bool {
        (KINDS.get(self.0)).is_some_and(|(_, kind)| kind.ends_with("WebhookConfiguration"))
    }
}
