//! Reads the hub's JSON as `roadstead_model` types, for `kinds`, `waiting`, `review` and the commands.
//!
//! A field that this program does not know is ignored. A value that it cannot read, such as a state
//! from a newer hub, is an error and never a default. Each function reads only one part of an object,
//! so that a new value in the spec does not stop a command that needs only the status.
//!
//! Code that edits an object reads it through these functions too. It then changes only the fields
//! concerned in the JSON, so that unknown fields survive.

use anyhow::anyhow;
use roadstead_model::kubernetes::{
    manifest::Identity,
    meta::{ObjectMeta, Resource},
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

pub fn read<T: DeserializeOwned>(answer: &Value) -> anyhow::Result<T> {
    // Only the path is reported, because the parser's own message could quote a Secret.
    serde_path_to_error::deserialize(answer).map_err(|error| {
        let subject = match Identity::of(answer) {
            object if object.name.is_empty() => "the hub's answer".to_owned(),
            object => object.to_string(),
        };
        let field = error.path();
        anyhow!("this program cannot read {field} in {subject}; upgrade `roadstead`")
    })
}

pub fn metadata(object: &Value) -> anyhow::Result<ObjectMeta> {
    Ok(read::<Resource<IgnoredAny, IgnoredAny>>(object)?.metadata)
}

pub fn spec<T: DeserializeOwned + Default>(object: &Value) -> anyhow::Result<T> {
    Ok(read::<Resource<T, IgnoredAny>>(object)?.spec)
}

/// An object that has no status yet gives the default.
pub fn status<T: DeserializeOwned + Default>(object: &Value) -> anyhow::Result<T> {
    Ok(read::<Resource<IgnoredAny, T>>(object)?.status)
}

#[cfg(test)]
mod tests {
    use roadstead_model::api::work::{WorkSpec, WorkStatus};
    use serde_json::json;

    use super::*;

    #[test]
    fn an_unknown_value_is_an_error_only_for_its_own_part_and_is_not_quoted() {
        let work = json!({
            "kind": "ManifestWork",
            "metadata": {"name": "shop", "namespace": "c1"},
            "spec": {"roadstead": {"suspend": true, "newField": 1}},
            "status": {"health": {"state": "NewState"}},
        });
        assert!(spec::<WorkSpec>(&work).unwrap().roadstead.suspend);
        assert_eq!(
            status::<WorkStatus>(&work).unwrap_err().to_string(),
            "this program cannot read status.health.state in ManifestWork c1/shop; upgrade `roadstead`"
        );
    }
}
