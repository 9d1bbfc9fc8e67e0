//! Values that hubs and clusters have stored. If one changed, an upgrade would recreate, run again
//! or hold users' workloads. So fix the code, and never the expected value.

use roadstead_model::{
    api::{
        batch::WrapperSpec,
        replica_set::{self, ClusterProgress, Content},
        work::{self, WorkSpec},
    },
    canonical,
    kubernetes::meta::ObjectMeta,
    planners::queue::render,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("a stored value is still read")
}

fn job() -> Value {
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "migrate", "namespace": "shop"},
        "spec": {"backoffLimit": 0},
    })
}

fn spec_hash(spec: Value) -> String {
    canonical::digest(&typed::<WorkSpec>(spec).canonical_json())
}

#[test]
fn canonical_json_is_frozen() {
    let text = r#"{"é": "\u00e9\n\u0001/", "a": [1.0, 1e3, -0.5, 9007199254740993], "Z": null}"#;
    let bytes = canonical::to_bytes(&canonical::from_slice(text.as_bytes()).unwrap());
    assert_eq!(
        String::from_utf8(bytes).unwrap(),
        r#"{"Z":null,"a":[1.0,1000.0,-0.5,9007199254740993],"é":"é\n\u0001/"}"#
    );
}

#[test]
fn spec_hashes_are_frozen() {
    let workload = json!({"manifests": [job()]});
    let plain = "1d9c2aa5264319e6e56c876af0d461006be5f7488c7cbc443213cf690bc2745b";
    assert_eq!(spec_hash(json!({"workload": workload})), plain);
    let with_empty_parts = json!({"workload": workload, "manifestConfigs": [], "roadstead": {}});
    assert_eq!(spec_hash(with_empty_parts), plain);

    let id = json!({"group": "batch", "resource": "jobs", "namespace": "shop", "name": "migrate"});
    let full = json!({
        "workload": workload,
        "deleteOption": {
            "propagationPolicy": "SelectivelyOrphan",
            "selectivelyOrphans": {"orphaningRules": [id]},
            "ttlSecondsAfterFinished": 0,
        },
        "manifestConfigs": [{
            "resourceIdentifier": id,
            "feedbackRules": [
                {"type": "WellKnownStatus"},
                {"type": "JSONPaths", "jsonPaths": [{"name": "n", "path": ".status.active"}]},
            ],
            "feedbackScrapeType": "Watch",
            "conditionRules": [{"condition": "Complete", "type": "WellKnownConditions"}],
            "updateStrategy": {"type": "ServerSideApply", "serverSideApply": {
                "force": true,
                "fieldManager": "m",
                "ignoreFields": [{"condition": "OnSpokeChange", "jsonPaths": [".spec.a"]}],
            }},
        }],
        "executor": {"subject": {
            "type": "ServiceAccount",
            "serviceAccount": {"namespace": "shop", "name": "deployer"},
        }},
        "roadstead": {
            "suspend": true,
            "createNamespace": "shop",
            "objects": [{"resourceIdentifier": id, "recreate": true, "informationalFeedback": ["n"]}],
        },
    });
    assert_eq!(
        spec_hash(full),
        "95d2e8eaf9e6c6b82735c76ee34deb9808aeb81b5f4d3aa17785ff436c8e7b98"
    );
}

#[test]
fn the_digests_of_a_run_and_of_a_rollout_revision_are_frozen() {
    assert_eq!(
        work::run_digest(&job()),
        "c8c855081596598b3e31273d611a97a50e37140c41e722d2fec97a8170d521c7"
    );
    let template = json!({"manifestWorkTemplate": {"workload": {"manifests": [job()]}}});
    assert_eq!(
        typed::<Content>(template).digest(),
        "195c68ee7083bded57188ccd9a7f871e29c510e45817ac32c4044aa994f93425"
    );
}

#[test]
fn the_names_and_marks_of_a_replica_sets_works_are_frozen() {
    assert_eq!(replica_set::work_name("default", "web"), "web");
    assert_eq!(replica_set::work_name("shop", "web"), "shop.web");
    assert_eq!(replica_set::set_label("default", "web"), "default.web");
    assert_eq!(replica_set::revision_name("web", 12), "web-12");

    let cluster_progress = r#"{"clusterSet":"global","result":"Passed","revision":3,"started":"2026-01-02T03:04:05Z"}"#;
    let stored: ObjectMeta =
        typed(json!({"annotations": {"roadstead.dev/rollout": cluster_progress}}));
    let mut written = ObjectMeta::default();
    ClusterProgress::read(&stored)
        .unwrap()
        .unwrap()
        .write(&mut written);
    assert_eq!(written, stored);
}

#[test]
fn the_names_of_a_jobs_objects_are_frozen() {
    let pod = json!({"spec": {"containers": [{"name": "main", "image": "i"}]}});
    let items = ["", "", &"j".repeat(70)].map(|name| {
        let mut object = job();
        object["metadata"]["name"] = name.into();
        object["spec"]["template"] = pod.clone();
        json!({"generictemplate": object})
    });
    let spec: WrapperSpec = typed(json!({"resources": {"GenericItems": items}}));
    let wrapper = typed(json!({"name": "train", "namespace": "shop"}));
    let mut work = WorkSpec::default();
    render::start(&mut work, &wrapper, &spec, &Default::default()).unwrap();
    let manifests = work.workload.manifests.iter();
    let names: Vec<_> = manifests.map(|object| object.identity().name).collect();
    let shortened = format!("{}-48a4a00165", "j".repeat(52));
    assert_eq!(names, ["train", "train-1", &shortened]);
}
