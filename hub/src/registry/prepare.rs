//! Turns an object that a user or a controller sent into the writes that store it: merges a
//! server-side apply, validates, and counts the generation. It does no I/O.

use std::sync::Arc;

use roadstead_model::{
    canonical,
    kubernetes::{
        manifest::text,
        meta::ObjectMeta,
        outline::Outline,
        validation::{FieldError, FieldErrorType},
    },
    limits,
};
use serde_json::{Value, json};

use super::{
    Error, LAST_APPLIED, LoadedObject, metadata,
    ownership::{self, Manager},
    version_skew,
};
use crate::{
    kinds::{AdmittedObject, AnyKind, AuthorRights, ProposedObject},
    store::{Content, Digests, Key, NewDesiredState, Record, Store, Write},
    system::clock,
};

/// A client prints every error, and a large work can have thousands.
const MAX_ERRORS: usize = 50;
/// This matters only for other kinds than works, whose own validation applies the same limit first.
const MAX_SPEC_BYTES: usize = limits::MAX_WORK_SPEC_BYTES;

pub struct Submission<'a> {
    pub kind: &'a dyn AnyKind,
    /// Absent for a new object.
    pub current: Option<&'a LoadedObject>,
    /// In the stored form.
    pub object: Outline,
    pub writer: Writer<'a>,
    /// Given if the kind checks it.
    pub author: Option<&'a AuthorRights>,
    /// Whether unknown fields are an error.
    pub strict: bool,
}

/// Who sent the object, which decides what happens to its `managedFields`.
#[derive(Clone, Copy)]
pub enum Writer<'a> {
    /// A controller. `managedFields` is stored as given.
    Hub,
    /// A user's create, replace or patch. The manager comes to own the fields that change.
    Update(Manager<'a>),
    /// A user's server-side apply. The object holds only the fields that the manager wants to own.
    Apply { manager: Manager<'a>, force: bool },
}

pub struct Prepared {
    /// The first write is to the object itself. There are none if nothing changes.
    pub writes: Vec<Write>,
    /// The metadata and spec as they will be, without a resource version.
    pub meta: ObjectMeta,
    pub spec: Arc<str>,
    /// An object with only the spec. A write to the status has none.
    pub spec_outline: Outline,
    /// Whether the hub chose the name, from `generateName`.
    pub has_generated_name: bool,
    /// The status for the response, if the write sets one.
    pub status: Option<Arc<str>>,
    /// To show in place of `status` once the write is committed. It can hold a new token's secret.
    pub one_time_status: Option<Arc<str>>,
    pub warnings: Vec<String>,
    pub unknown_fields: Vec<String>,
}

pub fn prepare(store: &Store, mut submission: Submission) -> Result<Prepared, Error> {
    drop_server_fields(&mut submission.object.value)?;
    let Writer::Apply { manager, force } = submission.writer else {
        return prepare_whole(store, submission);
    };
    let sent = &mut submission.object;
    let name = text(&sent.value["metadata"]["name"]).to_owned();
    let unknown_fields = prune(submission.kind, &name, &mut sent.value, submission.strict)?;
    let live = live_object(submission.kind, submission.current)?;
    let mut merged =
        ownership::apply(live, sent, manager, force, clock::now()).map_err(Error::Owned)?;
    for field in ["name", "namespace", "uid", "resourceVersion"] {
        merged.value["metadata"][field] = sent.value["metadata"][field].take();
    }
    submission.object = merged;
    Ok(Prepared {
        unknown_fields,
        ..prepare_whole(store, submission)?
    })
}

/// The metadata and the spec of the current object, or an empty object.
pub fn live_object(kind: &dyn AnyKind, current: Option<&LoadedObject>) -> Result<Outline, Error> {
    Ok(match current {
        Some(current) => current.to_outline(kind.manifests_path())?,
        None => Outline::join(json!({}), kind.manifests_path(), Vec::new()),
    })
}

/// Removes the fields that the kind does not have, and returns their names.
pub(super) fn prune(
    kind: &dyn AnyKind,
    name: &str,
    object: &mut Value,
    strict: bool,
) -> Result<Vec<String>, Error> {
    let unknown = kind
        .prune(object)
        .map_err(|error| invalid(kind, name, vec![error]))?;
    if strict {
        refuse_unknown(&unknown)?;
    }
    Ok(unknown)
}

/// Validates an object that is to replace the current one, and makes its writes.
fn prepare_whole(store: &Store, submission: Submission) -> Result<Prepared, Error> {
    let Submission {
        kind,
        current,
        mut object,
        writer,
        author,
        strict,
    } = submission;
    let (names, now) = (kind.names(), clock::now());
    let record = current.map(|current| &*current.record);
    if let Some(record) = record {
        let given = |field| text(&object.value["metadata"][field]);
        metadata::check_preconditions(names, record, given("uid"), given("resourceVersion"))?;
    }
    let name = text(&object.value["metadata"]["name"]).to_owned();
    let complete_metadata = |meta: &mut _, findings: &mut _| {
        metadata::complete(meta, names, record.map(Record::meta), now, findings)
    };
    let proposal = ProposedObject {
        object: &mut object,
        current: record,
        current_spec: current.map(|current| &*current.spec),
        author,
        store,
        now,
        complete_metadata: &complete_metadata,
    };
    let mut admitted = kind
        .admit_object(proposal)
        .map_err(|error| invalid(kind, &name, vec![error]))?;
    // This is reported first, because a misspelt field often causes the other errors.
    if strict {
        refuse_unknown(&admitted.unknown_fields)?;
    }
    let errors = &mut admitted.findings.errors;
    if errors.is_empty() && admitted.spec.text().len() > MAX_SPEC_BYTES {
        let detail = format!("may take at most {} MiB as JSON", MAX_SPEC_BYTES >> 20);
        errors.push(FieldError {
            field: "spec".into(),
            fault: FieldErrorType::TooLong,
            detail,
        });
    }
    if !errors.is_empty() {
        return Err(invalid(kind, &admitted.meta.name, std::mem::take(errors)));
    }
    if !matches!(writer, Writer::Hub) {
        let (live, object) = (live_object(kind, current)?.value, &object.value);
        let (before, after) = (&live["spec"], &object["spec"]);
        let too_new = version_skew::check(kind.added_fields(), before, after, &store.view());
        if !too_new.is_empty() {
            return Err(invalid(kind, &admitted.meta.name, too_new));
        }
        if let Writer::Update(manager) = writer {
            admitted.meta.managed_fields = ownership::after_update(&live, object, manager, now);
        }
    }
    // The rest may hold a copy of the whole object, in kubectl's annotation.
    object.value = Value::from_iter([("spec", object.value["spec"].take())]);
    let desired = desired_of(&mut admitted, record, now);
    Ok(Prepared {
        writes: writes_for(kind, record, desired, &admitted),
        spec: admitted.spec.text().clone(),
        spec_outline: object,
        has_generated_name: name.is_empty(),
        meta: admitted.meta,
        status: admitted.status.map(|(_, json)| json),
        one_time_status: admitted.one_time_status,
        warnings: admitted.findings.warnings,
        unknown_fields: admitted.unknown_fields,
    })
}

/// Removes the fields that only a server sets. An exported object has them, and is accepted anyway.
pub fn drop_server_fields(object: &mut Value) -> Result<(), Error> {
    let fields = object.as_object_mut();
    let fields =
        fields.ok_or_else(|| Error::BadRequest("the object must be a JSON object".into()))?;
    fields.remove("status");
    if let Some(metadata) = fields.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("selfLink");
    }
    Ok(())
}

fn refuse_unknown(fields: &[String]) -> Result<(), Error> {
    if fields.is_empty() {
        return Ok(());
    }
    let each = fields
        .iter()
        .take(MAX_ERRORS)
        .map(|field| format!("unknown field {field:?}"));
    let each: Vec<_> = each.collect();
    Err(Error::BadRequest(format!(
        "strict decoding error: {}",
        each.join(", ")
    )))
}

pub fn invalid(kind: &dyn AnyKind, name: &str, mut errors: Vec<FieldError>) -> Error {
    errors.dedup();
    errors.truncate(MAX_ERRORS);
    Error::Invalid {
        names: kind.names(),
        name: name.to_owned(),
        errors,
    }
}

/// Increments the generation if the spec changed, and moves the large parts of the metadata to
/// content that is stored by digest.
fn desired_of(
    admitted: &mut AdmittedObject,
    current: Option<&Record>,
    now: jiff::Timestamp,
) -> NewDesiredState {
    let generation_time = match current {
        Some(current) if current.spec_digest() == admitted.spec.digest() => {
            current.desired.generation_time
        }
        _ => {
            admitted.meta.generation += i64::from(current.is_some());
            now
        }
    };
    // It can be as large as the spec, so it is left out of the copy.
    let applied = admitted.meta.annotations.remove(LAST_APPLIED);
    let mut meta = admitted.meta.clone();
    let last_applied = applied.as_deref().map(Content::new);
    if let Some(applied) = applied {
        admitted
            .meta
            .annotations
            .insert(LAST_APPLIED.into(), applied);
    }
    let managed_fields =
        Some(std::mem::take(&mut meta.managed_fields)).filter(|all| !all.is_empty());
    let managed_fields = managed_fields.map(|all| Content::of(&canonical::to_value(&all)));
    let digest =
        |content: &Option<Content>| content.as_ref().map(|content| content.digest().to_owned());
    let digests = Digests {
        spec: admitted.spec.digest().to_owned(),
        last_applied: digest(&last_applied),
        managed_fields: digest(&managed_fields),
    };
    let mut contents: Vec<_> = [Some(admitted.spec.clone()), last_applied, managed_fields]
        .into_iter()
        .flatten()
        .collect();
    if let Some(current) = current {
        contents.retain(|content| {
            current
                .desired
                .digests
                .all()
                .all(|stored| stored != content.digest())
        });
    }
    NewDesiredState {
        meta,
        generation_time,
        cached_spec: admitted.cached_spec.take(),
        digests,
        contents,
    }
}

fn writes_for(
    kind: &dyn AnyKind,
    current: Option<&Record>,
    desired: NewDesiredState,
    admitted: &AdmittedObject,
) -> Vec<Write> {
    let meta = &desired.meta;
    let mut write = match current {
        None => Write::create(
            Key::new(kind.resource(), &meta.namespace, &meta.name),
            desired,
        ),
        Some(current) if meta.deletion_timestamp.is_some() && meta.finalizers.is_empty() => {
            return kind.removal(current);
        }
        Some(current)
            if current.meta().to_object_meta() == *meta
                && current.desired.digests == desired.digests =>
        {
            return Vec::new();
        }
        Some(current) => Write::replace(current, desired),
    };
    if let Some((summary, json)) = &admitted.status {
        write = write.with_status_json(summary.clone(), &**json);
    }
    for (key, value) in &admitted.private {
        write = write.set_private(key, value);
    }
    vec![write]
}
