//! Seeded edits of Deployments and Services, such as people make between two releases.

use super::*;

const POD: &str = "/spec/template/spec";

pub fn edit_all(objects: &[Value], random: &mut fastrand::Rng) -> Vec<Value> {
    let edit = |object: &Value| match object.text("/kind") {
        "Deployment" => (0..3).fold(object.clone(), |it, _| edit_deployment(&it, random)),
        "Service" => edit_service(object, random),
        _ => object.clone(),
    };
    objects.iter().map(edit).collect()
}

/// Unlike `with`, it keeps a null.
fn set(object: &Value, parent: &str, field: &str, value: Value) -> Value {
    let mut edited = object.clone();
    edited.pointer_mut(parent).unwrap()[field] = value;
    edited
}

fn edit_deployment(deployment: &Value, random: &mut fastrand::Rng) -> Value {
    let container = &format!("{POD}/containers/0");
    let number = random.u16(1000..9000);
    let mut one_of = |choices: Value| random.choice(items(&choices)).unwrap().clone();
    let edits = [
        (&**container, "image", json!(format!("app:{number}"))),
        (container, "name", json!(format!("app-{number}"))),
        (
            container,
            "ports",
            json!([{"name": "web", "containerPort": number}]),
        ),
        (
            container,
            "env",
            one_of(json!([
                null, [], [{"name": "MODE", "value": "a"}], [{"name": format!("N{number}"), "value": ""}],
                [{"name": "MODE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            ])),
        ),
        (
            container,
            "readinessProbe",
            one_of(json!([
                null, {"tcpSocket": {"port": number}}, {"httpGet": {"port": number}}, {"exec": {"command": ["true"]}},
            ])),
        ),
        (
            container,
            "resources",
            one_of(json!([
                null, {}, {"limits": {"cpu": 1}}, {"requests": {"cpu": "2000m"}, "limits": null},
            ])),
        ),
        (
            POD,
            "nodeSelector",
            one_of(json!([null, {}, {"a": "1"}, {"b": "1"}])),
        ),
        (
            "/spec",
            "strategy",
            one_of(json!([
                {"type": "Recreate"}, {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}},
            ])),
        ),
    ];
    let (parent, field, value) = random.choice(edits).unwrap();
    set(deployment, parent, field, value)
}

fn edit_service(service: &Value, random: &mut fastrand::Rng) -> Value {
    let number = random.u16(1000..9000);
    let edits = [
        ("ports", json!([{"name": "web", "port": number}])),
        ("ports", json!([{"port": number, "targetPort": null}])),
        ("type", json!("NodePort")),
        ("type", json!("ClusterIP")),
        ("sessionAffinity", json!("ClientIP")),
        ("sessionAffinity", json!("None")),
    ];
    let (field, value) = random.choice(edits).unwrap();
    set(service, "/spec", field, value)
}
