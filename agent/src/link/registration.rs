//! Obtains a certificate with a join token, and renews it. The link calls it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use roadstead_model::api::join_token::Token;
use roadstead_proto::agent::{JoinRequest, RenewRequest};
use tokio::{sync::Notify, time::timeout};

use super::{
    Error, HANDSHAKE_TIMEOUT,
    credential_store::{Contents, CredentialStore},
    credentials::{Credentials, PrivateKey},
    dial::{Hub, HubClient},
};
use crate::{backoff::Backoff, deduped_warning::DedupedWarning, kubernetes::ApiClient};

/// Timers stand still while a machine sleeps, so the clock is read again this often.
const MAX_SLEEP: Duration = Duration::from_mins(10);

/// Nothing in the Secret is replaced until its replacement has been issued.
pub struct Registration {
    cluster: String,
    token: Option<Token>,
    store: CredentialStore,
    saved: Contents,
}

impl Registration {
    pub async fn load(
        client: Arc<ApiClient>,
        namespace: &str,
        cluster: &str,
        token: Option<Token>,
    ) -> Result<Self, Error> {
        let store = CredentialStore::new(client, namespace);
        Ok(Self {
            cluster: cluster.to_owned(),
            token,
            saved: store.load().await?,
            store,
        })
    }

    pub fn store(&self) -> CredentialStore {
        self.store.clone()
    }

    pub fn credentials(&self) -> Option<&Credentials> {
        let saved = self.saved.credentials.as_ref();
        saved.filter(|credentials| credentials.cluster == self.cluster)
    }

    /// Connects with the credentials, or else to the hub that the token names, and asks for nothing.
    pub async fn reach(&self, hub: &Hub) -> Result<(), Error> {
        let with_credentials = self
            .credentials()
            .map(|it| (&it.ca_fingerprints[..], Some(it)));
        let with_token = self
            .token
            .as_ref()
            .map(|it| (std::slice::from_ref(&it.ca_fingerprint), None));
        let mut failure = None;
        for (authorities, credentials) in with_credentials.into_iter().chain(with_token) {
            match timeout(HANDSHAKE_TIMEOUT, hub.connect(authorities, credentials)).await {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(error)) => _ = failure.get_or_insert(error),
                Err(_) => _ = failure.get_or_insert(Error::timed_out()),
            }
        }
        Err(failure.unwrap_or_else(|| Error::Refused(self.why_a_token_is_needed())))
    }

    pub async fn join(&mut self, hub: &Hub) -> Result<(), Error> {
        let Some(token) = self.token.clone() else {
            return Err(Error::Refused(self.why_a_token_is_needed()));
        };
        let connecting = timeout(
            HANDSHAKE_TIMEOUT,
            hub.connect(std::slice::from_ref(&token.ca_fingerprint), None),
        );
        let mut client = connecting.await.map_err(|_| Error::timed_out())??;
        if let Some(saved) = &self.saved.credentials
            && (!saved.ca_fingerprints.contains(&token.ca_fingerprint)
                || saved.cluster != self.cluster)
            && self.store.is_in_use().await?
        {
            return Err(Error::NamespaceInUse {
                cluster: saved.cluster.clone(),
            });
        }
        let key = self.joining_key().await?;
        let request = JoinRequest {
            cluster: self.cluster.clone(),
            token: token.reveal(),
            certificate_request: key.request()?,
            trusts_all_cas: true,
        };
        let answer = timeout(HANDSHAKE_TIMEOUT, client.join(request)).await;
        let issued = answer.map_err(|_| Error::timed_out())??.into_inner();
        self.keep(Credentials::new(key, issued, Timestamp::now())?)
            .await?;
        tracing::info!("joined the hub at {hub} as cluster {}", self.cluster);
        Ok(())
    }

    /// Returns once a new certificate is saved. The old one stays good until it expires, so being
    /// cancelled at any point loses nothing. `requested` makes it due at once.
    pub async fn renew_when_due(&mut self, mut client: HubClient, requested: &Notify) {
        while let Some(wait) = self.time_to_renewal() {
            if timeout(wait.min(MAX_SLEEP), requested.notified())
                .await
                .is_ok()
            {
                break;
            }
        }
        let mut backoff = Backoff::up_to(MAX_SLEEP);
        let mut warning = DedupedWarning::default();
        while let Err(error) = self.renew(&mut client).await {
            warning.warn(format!("cannot renew the certificate: {error}; retrying"));
            backoff.pause().await;
        }
    }

    fn time_to_renewal(&self) -> Option<Duration> {
        let due = self.credentials()?.renewal_time();
        due.duration_since(Timestamp::now()).try_into().ok()
    }

    async fn renew(&mut self, client: &mut HubClient) -> Result<(), Error> {
        let key = PrivateKey::generate()?;
        let request = RenewRequest {
            certificate_request: key.request()?,
            trusts_all_cas: true,
        };
        let answer = timeout(HANDSHAKE_TIMEOUT, client.renew(request)).await;
        let issued = answer.map_err(|_| Error::timed_out())??.into_inner();
        let renewed = Credentials::new(key, issued, Timestamp::now())?;
        let expires = renewed.expires;
        self.keep(renewed).await?;
        tracing::info!("renewed the certificate, until {expires}");
        Ok(())
    }

    async fn joining_key(&mut self) -> Result<PrivateKey, Error> {
        if let Some(key) = &self.saved.joining_key {
            return Ok(key.clone());
        }
        let key = PrivateKey::generate()?;
        let credentials = self.saved.credentials.as_ref();
        self.store.save(credentials, Some(&key)).await?;
        Ok(self.saved.joining_key.insert(key).clone())
    }

    async fn keep(&mut self, credentials: Credentials) -> Result<(), Error> {
        self.store.save(Some(&credentials), None).await?;
        self.saved = Contents {
            credentials: Some(credentials),
            joining_key: None,
        };
        Ok(())
    }

    fn why_a_token_is_needed(&self) -> String {
        let cluster = &self.cluster;
        let create = format!("`roadstead join-token create --cluster {cluster}");
        match &self.saved.credentials {
            None => format!("this agent has not joined a hub; pass --token, from {create}`"),
            Some(other) if other.cluster != *cluster => format!(
                "this agent joined as cluster {}, not {cluster}; correct --cluster, or pass --token, from {create}`",
                other.cluster
            ),
            Some(_) => format!("pass --token, from {create} --replace`"),
        }
    }
}
