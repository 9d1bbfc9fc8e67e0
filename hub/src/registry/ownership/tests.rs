use super::*;

fn manager(name: &str) -> Manager<'_> {
    Manager {
        name,
        api_version: "v1",
    }
}

fn try_apply(
    live: &Value,
    name: &str,
    wanted: Value,
    force: bool,
) -> Result<Value, Vec<OwnedField>> {
    apply(
        live.clone().into(),
        &wanted.into(),
        manager(name),
        force,
        Timestamp::UNIX_EPOCH,
    )
    .map(|merged| merged.value)
}

fn applied(live: &Value, name: &str, wanted: Value) -> Value {
    try_apply(live, name, wanted, false).unwrap()
}

fn updated(live: &Value, name: &str, patch: Value) -> Value {
    let mut new = live.clone();
    json_patch::merge(&mut new, &patch);
    new["metadata"]["managedFields"] =
        after_update(live, &new, manager(name), Timestamp::UNIX_EPOCH).into();
    new
}

fn owners(object: &Value) -> Vec<String> {
    let entries = ManagerEntries::of(object).0.into_iter();
    entries
        .flat_map(|entry| {
            entry
                .paths
                .into_iter()
                .map(move |path| format!("{} {}", entry.manager, fields::display(&path)))
        })
        .collect()
}

#[test]
fn a_field_goes_when_its_last_owner_drops_it() {
    let live = applied(
        &json!({}),
        "a",
        json!({"spec": {"x": 1, "map": {"own": 1}, "list": [1]}}),
    );
    let live = applied(&live, "b", json!({"spec": {"x": 1}}));
    let live = applied(&live, "a", json!({"spec": {"list": [2]}}));
    assert_eq!(live["spec"], json!({"x": 1, "list": [2]}));
    assert_eq!(owners(&live), ["a .spec.list", "b .spec.x"]);
    assert_eq!(applied(&live, "b", json!({}))["spec"], json!({"list": [2]}));
}

#[test]
fn changing_anothers_field_needs_force() {
    let live = applied(&json!({}), "a", json!({"spec": {"x": 1, "y": 1}}));
    let live = updated(&live, "editor", json!({"spec": {"x": 2}}));
    let wanted = json!({"spec": {"x": 1, "y": 1}});
    let conflict = OwnedField {
        field: ".spec.x".into(),
        manager: "editor".into(),
    };
    assert_eq!(
        try_apply(&live, "a", wanted.clone(), false),
        Err(vec![conflict])
    );
    let live = try_apply(&live, "a", wanted, true).unwrap();
    assert_eq!(owners(&live), ["a .spec.x", "a .spec.y"]);
}

#[test]
fn applying_the_same_again_changes_nothing_not_even_the_time() {
    let wanted = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"empty": {}, "null": null}});
    let live = applied(&json!({}), "a", wanted.clone());
    assert_eq!(
        apply(
            live.clone().into(),
            &wanted.into(),
            manager("a"),
            false,
            Timestamp::MAX
        ),
        Ok(live.into())
    );
}

#[test]
fn an_empty_map_neither_clears_nor_contests_what_others_put_in_it() {
    let live = applied(&json!({}), "a", json!({"spec": {"map": {}}}));
    let live = applied(&live, "b", json!({"spec": {"map": {"x": 1}}}));
    for wanted in [json!({"spec": {"map": {}}}), json!({})] {
        assert_eq!(
            applied(&live, "a", wanted)["spec"],
            json!({"map": {"x": 1}})
        );
    }
}

#[test]
fn finalizers_and_owners_merge_by_item() {
    let metadata = |name: &str| json!({"metadata": {"finalizers": [name], "ownerReferences": [{"uid": name}]}});
    let live = applied(&applied(&json!({}), "a", metadata("a")), "b", metadata("b"));
    assert_eq!(live["metadata"]["finalizers"], json!(["a", "b"]));
    let expected =
        json!({"f:finalizers": {"v:\"a\"": {}}, "f:ownerReferences": {"k:{\"uid\":\"a\"}": {}}});
    assert_eq!(
        live["metadata"]["managedFields"][0]["fieldsV1"]["f:metadata"],
        expected
    );
    let live = applied(&live, "a", json!({}));
    assert_eq!(live["metadata"]["finalizers"], json!(["b"]));
    assert_eq!(live["metadata"]["ownerReferences"], json!([{"uid": "b"}]));
}

#[test]
fn kubectl_takes_over_only_what_its_client_side_apply_set() {
    let last = json!({"spec": {"x": 1, "y": 1}}).to_string();
    let object =
        json!({"metadata": {"annotations": {LAST_APPLIED: last}}, "spec": {"x": 1, "y": 1}});
    let live = updated(&json!({}), "kubectl-client-side-apply", object);
    let live = updated(&live, "editor", json!({"spec": {"y": 5}}));
    assert!(try_apply(&live, "kubectl", json!({"spec": {"y": 2}}), false).is_err());
    assert!(try_apply(&live, "other", json!({"spec": {"x": 2}}), false).is_err());
    let live = applied(&live, "kubectl", json!({"spec": {"x": 2}}));
    assert_eq!(
        annotation(&live, LAST_APPLIED),
        Some("{\"spec\":{\"x\":2}}\n")
    );
}

#[test]
fn the_number_of_updaters_is_bounded_and_no_field_is_lost() {
    let names = ('a'..='z').map(String::from);
    let live = names.fold(json!({}), |live, name| {
        updated(&live, &name, json!({"spec": {&name: 1}}))
    });
    assert_eq!(
        items(&live["metadata"]["managedFields"]).len(),
        MAX_UPDATERS
    );
    assert_eq!(owners(&live).len(), 26);
    let cleared = updated(&live, "a", json!({"metadata": {"managedFields": [{}]}}));
    assert!(owners(&cleared).is_empty());
}

#[test]
fn kubernetes_notation_is_read_and_written_back() {
    let notation = json!({"f:spec": {".": {}, "f:a": {}, "f:b": {"f:c": {}}}});
    assert_eq!(fields::decode(&notation).len(), 3);
    assert_eq!(fields::encode(&fields::decode(&notation)), notation);
}
