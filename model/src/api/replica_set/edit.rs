//! The edits that pause, resume and undo make to a replica set. The command line and the dashboard
//! share them.

use serde_json::Value;

use super::annotation;
use crate::api::extension::set_extension;

pub fn set_paused(set: &mut Value, paused: bool) {
    set_extension(set, "paused", paused.then_some(true).into());
}

/// Puts back the content of a RolloutRevision, given as that object's spec, and marks the change as
/// an undo of the revision `undone`.
pub fn restore_content(set: &mut Value, undone: u64, revision: u64, content: &Value) {
    let before = set["spec"].clone();
    set["spec"]["manifestWorkTemplate"] = content["manifestWorkTemplate"].clone();
    for key in ["overrides", "substitute", "addOn"] {
        set_extension(set, key, content[key].clone());
    }
    if set["spec"] != before {
        set["metadata"]["annotations"][annotation::UNDO] = format!("{undone}:{revision}").into();
    }
}
