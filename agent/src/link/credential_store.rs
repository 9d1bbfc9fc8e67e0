//! Stores the agent's credentials in a Secret in its namespace, for registration and for the task
//! that restores them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use roadstead_model::{api::work::ResourceIdentifier, canonical, kubernetes::manifest::annotation};
use roadstead_proto::agent as wire;
use serde_json::{Value, json};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::credentials::{Credentials, PrivateKey};
use crate::{
    kubernetes::{ApiClient, ApiError, Verb, core_id, retry_transient},
    names::CREDENTIALS_SECRET,
};

const FORMAT_VERSION: u32 = 1;
/// An agent that is about to replace the credentials sets this annotation. A running agent that
/// uses them removes it, which rejects the takeover.
const TAKEOVER_ANNOTATION: &str = "roadstead.dev/takeover";
/// How long a running agent has to reject a takeover.
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(10);
const TAKEOVER_POLL_INTERVAL: Duration = Duration::from_millis(500);

mod field {
    pub const FORMAT_VERSION: &str = "format-version";
    pub const KEY: &str = "tls.key";
    pub const CERTIFICATE: &str = "tls.crt";
    pub const CA: &str = "ca.crt";
    pub const RECEIVED: &str = "received";
    pub const JOINING_KEY: &str = "joining.key";
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the Secret {CREDENTIALS_SECRET}")]
    Read(#[source] ApiError),
    #[error("cannot write the Secret {CREDENTIALS_SECRET}")]
    Write(#[source] ApiError),
    #[error("cannot create its namespace")]
    Namespace(#[source] ApiError),
    #[error(
        "the Secret {CREDENTIALS_SECRET} has format version {0}, and this release reads only {FORMAT_VERSION}; run a newer roadstead-agent"
    )]
    Newer(u32),
    #[error(
        "{0} in the Secret {CREDENTIALS_SECRET} is damaged; delete the Secret, and join again with a token made with --replace"
    )]
    Damaged(&'static str),
}

impl Error {
    fn of_call(&self) -> Option<&ApiError> {
        match self {
            Self::Read(error) | Self::Write(error) | Self::Namespace(error) => Some(error),
            Self::Newer(_) | Self::Damaged(_) => None,
        }
    }

    pub fn is_transient(&self) -> bool {
        self.of_call().is_some_and(ApiError::is_transient)
    }

    pub fn retry_after(&self) -> Duration {
        self.of_call().map_or(Duration::ZERO, ApiError::retry_after)
    }
}

#[derive(Default)]
pub struct Contents {
    pub credentials: Option<Credentials>,
    /// Saved before a join, so that the hub recognises a repeated join as the same agent's.
    pub joining_key: Option<PrivateKey>,
}

type Data = BTreeMap<String, ByteString>;

#[derive(Clone)]
pub struct CredentialStore {
    cluster: Arc<ApiClient>,
    secret: ResourceIdentifier,
    /// A random ID that distinguishes this process's takeover from another's.
    process: String,
    /// The data as last read or written. It stays locked during a write, so that an older write
    /// cannot land after a newer one.
    stored: Arc<Mutex<Option<Data>>>,
}

impl CredentialStore {
    pub fn new(cluster: Arc<ApiClient>, namespace: &str) -> Self {
        Self {
            cluster,
            secret: core_id("secrets", namespace, CREDENTIALS_SECRET),
            process: format!("{:032x}", fastrand::u128(..)),
            stored: Arc::default(),
        }
    }

    pub async fn load(&self) -> Result<Contents, Error> {
        let secret =
            retry_transient(|| self.cluster.find_v1::<Secret>(&self.secret, Verb::Get)).await;
        let data = secret.map_err(Error::Read)?.and_then(|secret| secret.data);
        self.stored.lock().await.clone_from(&data);
        match data {
            Some(data) => decode(&data),
            None => Ok(Contents::default()),
        }
    }

    pub async fn save(
        &self,
        credentials: Option<&Credentials>,
        joining_key: Option<&PrivateKey>,
    ) -> Result<(), Error> {
        let (mut stored, data) = (self.stored.lock().await, encode(credentials, joining_key));
        self.write(data.clone()).await?;
        *stored = Some(data);
        Ok(())
    }

    /// Whether the Secret existed and has since been deleted.
    pub async fn is_missing(&self) -> Result<bool, Error> {
        if self.stored.lock().await.is_none() {
            return Ok(false);
        }
        Ok(self.metadata().await?.is_none())
    }

    async fn metadata(&self) -> Result<Option<Value>, Error> {
        let found = self.cluster.find_v1(&self.secret, Verb::GetMetadata);
        found.await.map_err(Error::Read)
    }

    pub async fn save_again(&self) -> Result<(), Error> {
        match &*self.stored.lock().await {
            Some(data) => self.write(data.clone()).await,
            None => Ok(()),
        }
    }

    /// Announces a takeover, and returns whether a running agent rejects it. Unlike a lease, which
    /// needs renewing, this costs an idle agent no requests.
    pub async fn is_in_use(&self) -> Result<bool, Error> {
        self.annotate(Some(&self.process)).await?;
        let end = Instant::now() + TAKEOVER_TIMEOUT;
        while Instant::now() < end {
            sleep(TAKEOVER_POLL_INTERVAL).await;
            match self.metadata().await? {
                Some(found) if takeover(&found) != Some(&self.process) => return Ok(true),
                _ => {}
            }
        }
        self.annotate(None).await?;
        Ok(false)
    }

    /// Whether the live Secret shows that another agent wants to replace the credentials.
    pub fn is_contested(&self, secret: &Value) -> bool {
        takeover(secret).is_some_and(|process| process != self.process)
    }

    pub async fn reject_takeover(&self) -> Result<(), Error> {
        self.annotate(None).await?;
        tracing::warn!("another agent has tried to replace this one's credentials");
        Ok(())
    }

    async fn annotate(&self, takeover: Option<&str>) -> Result<(), Error> {
        let patch = json!({"metadata": {"annotations": {TAKEOVER_ANNOTATION: takeover}}});
        let verb = Verb::MergePatch {
            body: &patch,
            manager: "",
        };
        let patched = self.cluster.find_v1::<Value>(&self.secret, verb).await;
        patched.map(drop).map_err(Error::Write)
    }

    async fn write(&self, data: Data) -> Result<(), Error> {
        let mut secret = Secret::default();
        secret.metadata.name = Some(CREDENTIALS_SECRET.into());
        secret.data = Some(data);
        let verb = Verb::Apply {
            body: &canonical::to_value(&secret),
            manager: "roadstead-agent",
            force: true,
        };
        let saved = self.cluster.send_v1::<Value>(&self.secret, verb).await;
        saved.map(drop).map_err(Error::Write)
    }
}

fn takeover(secret: &Value) -> Option<&str> {
    annotation(secret, TAKEOVER_ANNOTATION)
}

fn encode(credentials: Option<&Credentials>, joining_key: Option<&PrivateKey>) -> Data {
    let mut fields = vec![(field::FORMAT_VERSION, FORMAT_VERSION.to_string())];
    fields.extend(joining_key.map(|key| (field::JOINING_KEY, key.to_pem())));
    if let Some(credentials) = credentials {
        fields.extend([
            (field::KEY, credentials.key.to_pem()),
            (
                field::CERTIFICATE,
                credentials.issued.certificate_pem.clone(),
            ),
            (field::CA, credentials.issued.ca_pem.clone()),
            (field::RECEIVED, credentials.received.to_string()),
        ]);
    }
    let entry = |(name, text): (&str, String)| (name.to_owned(), ByteString(text.into_bytes()));
    fields.into_iter().map(entry).collect()
}

fn decode(data: &Data) -> Result<Contents, Error> {
    let text = |name| {
        let text = data
            .get(name)
            .and_then(|value| str::from_utf8(&value.0).ok());
        text.ok_or(Error::Damaged(name))
    };
    let key = |name| PrivateKey::from_pem(text(name)?).map_err(|_| Error::Damaged(name));
    match text(field::FORMAT_VERSION)?.parse() {
        Ok(FORMAT_VERSION) => {}
        Ok(newer) if newer > FORMAT_VERSION => return Err(Error::Newer(newer)),
        _ => return Err(Error::Damaged(field::FORMAT_VERSION)),
    }
    let mut contents = Contents::default();
    if data.contains_key(field::JOINING_KEY) {
        contents.joining_key = Some(key(field::JOINING_KEY)?);
    }
    if data.contains_key(field::CERTIFICATE) {
        let issued = wire::Credentials {
            certificate_pem: text(field::CERTIFICATE)?.to_owned(),
            ca_pem: text(field::CA)?.to_owned(),
        };
        let received = text(field::RECEIVED)?.parse();
        let received = received.map_err(|_| Error::Damaged(field::RECEIVED))?;
        let credentials = Credentials::new(key(field::KEY)?, issued, received);
        contents.credentials = Some(credentials.map_err(|_| Error::Damaged("a certificate"))?);
    }
    Ok(contents)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn stored() -> Data {
        let pem = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
        let issued = wire::Credentials {
            certificate_pem: pem.clone(),
            ca_pem: pem,
        };
        let credentials = Credentials::new(
            PrivateKey::generate().unwrap(),
            issued,
            Timestamp::UNIX_EPOCH,
        );
        encode(
            Some(&credentials.unwrap()),
            Some(&PrivateKey::generate().unwrap()),
        )
    }

    #[test]
    fn credentials_and_a_joining_key_are_kept_side_by_side() {
        let data = stored();
        let read = decode(&data).unwrap();
        assert_eq!(data.len(), 6);
        assert!(encode(read.credentials.as_ref(), read.joining_key.as_ref()) == data);
    }

    #[test]
    fn a_newer_or_damaged_secret_is_refused() {
        for (name, value, expected) in [
            (field::FORMAT_VERSION, "2", "has format version 2"),
            (field::KEY, "hunter2", "tls.key in the Secret"),
            (field::CA, "hunter2", "a certificate in the Secret"),
        ] {
            let mut data = stored();
            data.insert(name.into(), ByteString(value.into()));
            let error = decode(&data).err().unwrap().to_string();
            assert!(
                error.contains(expected) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
