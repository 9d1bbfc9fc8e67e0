//! Kubernetes' core Event kind, which the events controller writes. An Event has no spec or status,
//! so its fields are stored as the spec.

use jiff::Timestamp;
use roadstead_model::{
    api::access_token::Role,
    kubernetes::{
        meta::{ObjectMeta, is_default},
        validation::{FieldError, FieldErrorType},
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    AccessRule, Admission, BelongsTo, Column, Conversion, Field, Kind, MinRole, Names, Row,
    ServedVersion, age, schema_of, to_json,
};
use crate::system::clock;

/// The cache keeps the whole of each Event.
const MAX_EVENT_BYTES: usize = 16 * 1024;
const ENVELOPE: [&str; 3] = ["apiVersion", "kind", "metadata"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct EventBody {
    /// What the event is about.
    pub involved_object: InvolvedObject,
    /// Normal or Warning.
    pub r#type: String,
    /// What happened, as one word for programs.
    pub reason: String,
    /// What happened, for people.
    pub message: String,
    /// How often it happened.
    pub count: i32,
    #[schemars(with = "Option<String>")]
    pub first_timestamp: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub last_timestamp: Option<Timestamp>,
    /// The component and host that saw it.
    pub source: std::collections::BTreeMap<String, String>,
    pub reporting_component: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct InvolvedObject {
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NoStatus {}

/// The shape in which an Event is served.
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct ServedEvent {
    api_version: String,
    kind: String,
    metadata: ObjectMeta,
    #[serde(flatten)]
    body: EventBody,
}

pub struct Events;

impl Kind for Events {
    type Spec = EventBody;
    type Status = NoStatus;
    type CachedSpec = EventBody;
    type CachedStatus = NoStatus;

    const NAMES: Names = Names {
        group: "",
        version: "v1",
        kind: "Event",
        resource: "events",
        short_names: &["ev"],
        namespaced: true,
        description: "Something that happened to an object. Events are kept for an hour.",
    };

    const ACCESS: AccessRule = AccessRule {
        belongs_to: BelongsTo::InvolvedObject,
        read: MinRole::in_scope(Role::Viewer),
        write: MinRole::whole_hub(Role::Editor),
    };

    const COLUMNS: &[Column] = &[
        Column::new("Last Seen", |row| {
            row.show_spec::<Self>(|event| age(event.last_timestamp, clock::now()))
        }),
        Column::new("Type", |row| row.show_spec::<Self>(|event| event.r#type)),
        Column::new("Reason", |row| row.show_spec::<Self>(|event| event.reason)),
        Column::new("Object", |row| {
            involved(row, |it| format!("{}/{}", it.kind.to_lowercase(), it.name))
        }),
        Column::new("Message", |row| {
            row.show_spec::<Self>(|event| event.message)
        }),
    ];

    const FIELDS: &[Field] = &[
        Field::new("involvedObject.apiVersion", |row| {
            involved(row, |it| it.api_version)
        }),
        Field::new("involvedObject.kind", |row| involved(row, |it| it.kind)),
        Field::new("involvedObject.namespace", |row| {
            involved(row, |it| it.namespace)
        }),
        Field::new("involvedObject.name", |row| involved(row, |it| it.name)),
        Field::new("involvedObject.uid", |row| involved(row, |it| it.uid)),
        Field::new("reason", |row| row.show_spec::<Self>(|event| event.reason)),
        Field::new("type", |row| row.show_spec::<Self>(|event| event.r#type)),
    ];

    fn admit(&self, admission: &mut Admission<Self>) {
        if to_json(&admission.object.spec).len() > MAX_EVENT_BYTES {
            let detail = format!("an Event may take at most {MAX_EVENT_BYTES} bytes");
            admission
                .findings
                .error(FieldErrorType::TooLong, "message", detail);
        }
    }

    fn served_versions() -> Vec<ServedVersion> {
        let conversion = Some(Conversion {
            to_stored,
            from_stored,
        });
        vec![ServedVersion {
            names: Self::NAMES,
            schema: schema_of::<ServedEvent>,
            conversion,
        }]
    }
}

fn involved(row: &Row, text: fn(InvolvedObject) -> String) -> String {
    row.show_spec::<Events>(|event| text(event.involved_object))
}

fn to_stored(served: Value) -> Result<Value, FieldError> {
    let Value::Object(fields) = served else {
        return Ok(served);
    };
    let (mut stored, body): (serde_json::Map<_, _>, _) = fields
        .into_iter()
        .partition(|(key, _)| ENVELOPE.contains(&key.as_str()));
    stored.insert("spec".into(), Value::Object(body));
    Ok(stored.into())
}

fn from_stored(mut stored: Value) -> Value {
    let Value::Object(mut served) = stored["spec"].take() else {
        return stored;
    };
    served.extend(ENVELOPE.map(|key| (key.to_owned(), stored[key].take())));
    served.into()
}
