//! The Credential kind. Its values are in its private data, so no response, history or diff can hold them.

use std::collections::BTreeMap;

use roadstead_model::{
    api::{
        credential::{self, CredentialSpec},
        placement::NoSpec,
    },
    kubernetes::{
        meta::{self, ObjectMeta},
        secrets::HIDDEN,
        validation::FieldErrorType,
    },
};
use serde_json::Value;

use super::{AccessRule, AddedField, Admission, Column, Kind, Names, parse_stored, to_json};
use crate::store::{Error, Record};

/// A key of private data, whose value is a JSON object.
const VALUES: &str = "values";
const MAX_BYTES: usize = 64 << 10;

pub struct Credentials;

impl Credentials {
    pub fn values(record: &Record) -> Result<BTreeMap<String, String>, Error> {
        parse_stored(record.private(VALUES).unwrap_or("{}"), record)
    }
}

impl Kind for Credentials {
    type Spec = CredentialSpec;
    type Status = NoSpec;
    type CachedSpec = CredentialSpec;
    type CachedStatus = NoSpec;

    const NAMES: Names = Names {
        group: meta::GROUP,
        version: "v1alpha1",
        kind: credential::KIND,
        resource: "credentials",
        short_names: &[],
        namespaced: true,
        description: "Secret values that the hub uses, such as an add-on's signing CA. They can be written, and never read.",
    };

    const ACCESS: AccessRule = AccessRule::ADMIN_ONLY;

    const ADDED_FIELDS: &[AddedField] = &[AddedField::new("spec", 2)];

    const COLUMNS: &[Column] = &[
        Column::new("Keys", |row| {
            row.show_spec::<Self>(|spec| Vec::from_iter(spec.values.into_keys()).join(","))
        }),
        Column::new("Version", |row| {
            row.show_spec::<Self>(|spec| spec.version.to_string())
        }),
    ];

    fn admit(&self, admission: &mut Admission<Self>) {
        let findings = &mut admission.findings;
        let stored = admission
            .current
            .map(|it| Ok::<_, Error>((Self::values(it)?, it.read_spec::<Self>()?.version)));
        let Ok((stored, version)) = stored.transpose().map(Option::unwrap_or_default) else {
            return findings.error(
                FieldErrorType::Invalid,
                "spec",
                "the stored values are unreadable; delete the object first",
            );
        };
        let mut values = admission.object.spec.values.clone();
        for (key, value) in values.iter_mut().filter(|(_, value)| *value == HIDDEN) {
            match stored.get(key) {
                Some(kept) => value.clone_from(kept),
                None => findings.error(
                    FieldErrorType::Invalid,
                    format!("spec.values.{key}"),
                    "is a hidden copy; give the real value",
                ),
            }
        }
        let json = to_json(&values);
        if values.is_empty() {
            findings.error(FieldErrorType::Required, "spec.values", "must have a value");
        } else if json.len() > MAX_BYTES {
            findings.error(
                FieldErrorType::TooLong,
                "spec.values",
                format!("may take at most {} KiB", MAX_BYTES >> 10),
            );
        }
        admission.private.insert(VALUES.into(), json);
        admission.spec = Some(CredentialSpec {
            version: version + u64::from(values != stored),
            values: values.into_keys().map(|key| (key, HIDDEN.into())).collect(),
        });
    }

    /// kubectl keeps a copy of the object in an annotation, and needs its keys to see which were removed.
    fn conceal(meta: &mut ObjectMeta) {
        for annotation in meta.annotations.values_mut() {
            let Ok(mut copy) = serde_json::from_str::<Value>(annotation) else {
                continue;
            };
            if copy["kind"] == credential::KIND {
                let values = copy
                    .pointer_mut("/spec/values")
                    .and_then(Value::as_object_mut);
                let keys = values.into_iter().flat_map(|it| it.keys());
                let values = Value::from_iter(keys.map(|key| (key.clone(), HIDDEN)));
                let kept = ["apiVersion", "kind", "metadata"].map(|key| (key, copy[key].take()));
                let spec = ("spec", Value::from_iter([("values", values)]));
                *annotation = format!("{}\n", Value::from_iter(kept.into_iter().chain([spec])));
            }
        }
    }
}
