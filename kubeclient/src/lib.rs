//! Builds the Kubernetes clients of the agent, the hub and the command line, and keeps their
//! credentials current as client-go does.
//!
//! kube renews only a token that states its expiry. It does not run an exec plug-in again for an
//! expired certificate or after a 401, and it sends a token file's line break as part of the token.

use std::{fs, sync::Arc, time::Duration};

use http::{Request, Response, StatusCode};
use jiff::{SignedDuration, Timestamp};
use kube::{
    Client, Config, Error,
    client::{AuthError, Body},
};
use tokio::{
    sync::Mutex,
    task::JoinHandle,
    time::{Instant, timeout_at},
};

/// As in client-go.
const TOKEN_FILE_LIFETIME: Duration = Duration::from_mins(1);
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(10);
/// Keeps credentials that are always refused from costing a renewal for each request.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(30);

/// It runs the exec plug-in, if there is one, and blocks meanwhile.
pub fn connect(mut config: Config) -> Result<Client, Error> {
    // kube's own retries can stall one call for minutes.
    config.default_retry = false;
    let credentials = Credentials::load(&config, None)?;
    if config.auth_info.exec.is_none() && config.auth_info.token_file.is_none() {
        return Ok(credentials.client);
    }
    let namespace = config.default_namespace.clone();
    let renewer = Arc::new(Mutex::new(Renewer {
        config,
        credentials,
        last_attempt: Instant::now(),
        renewal: None,
        is_overdue: false,
    }));
    let service = tower::service_fn(move |request| send(renewer.clone(), request));
    Ok(Client::new(service, namespace))
}

#[derive(Clone)]
struct Credentials {
    client: Client,
    /// The content of the token file.
    token: Option<String>,
    /// Counts the changes of `client`.
    generation: u64,
}

impl Credentials {
    fn load(config: &Config, last: Option<Self>) -> Result<Self, Error> {
        let mut config = config.clone();
        let read = |path: String| match fs::read_to_string(&path) {
            Ok(content) => Ok(content.trim().to_owned()),
            Err(error) => Err(Error::Auth(AuthError::ReadTokenFile(error, path.into()))),
        };
        let token = config.auth_info.token_file.take().map(read).transpose()?;
        let generation = match last {
            Some(last) if token.is_some() && token == last.token => return Ok(last),
            Some(last) => last.generation + 1,
            None => 0,
        };
        if let Some(token) = &token {
            config.auth_info.token = Some(token.as_str().into());
        }
        Ok(Self {
            client: Client::try_from(config)?,
            token,
            generation,
        })
    }
}

struct Renewer {
    config: Config,
    credentials: Credentials,
    last_attempt: Instant,
    /// It outlives the request that began it, whose own deadline may be shorter.
    renewal: Option<JoinHandle<Result<Credentials, Error>>>,
    is_overdue: bool,
}

impl Renewer {
    fn are_stale(&self) -> bool {
        let Credentials { client, token, .. } = &self.credentials;
        (client.valid_until()).is_some_and(|expiry| expiry < Timestamp::now() + EXPIRY_MARGIN)
            || (token.is_some() && self.last_attempt.elapsed() > TOKEN_FILE_LIFETIME)
    }

    /// `refused` is the generation that the server has answered with 401. If a renewal fails, the
    /// last credentials stay, since they may still be good.
    async fn current(&mut self, refused: Option<u64>) -> (Client, u64) {
        let is_refused = refused == Some(self.credentials.generation);
        if self.renewal.is_none()
            && (is_refused || self.are_stale())
            && self.last_attempt.elapsed() >= MIN_RENEWAL_INTERVAL
        {
            let (config, last) = (self.config.clone(), self.credentials.clone());
            let load = move || Credentials::load(&config, Some(last));
            self.renewal = Some(tokio::task::spawn_blocking(load));
            self.last_attempt = Instant::now();
        }
        if let Some(renewal) = &mut self.renewal {
            match timeout_at(self.last_attempt + RENEWAL_TIMEOUT, renewal).await {
                Ok(Ok(Ok(credentials))) => self.credentials = credentials,
                Ok(Ok(Err(Error::Auth(error @ AuthError::ReadTokenFile(..))))) => {
                    tracing::warn!(%error, "cannot renew the credentials")
                }
                // The error would quote the plug-in's output, which may hold a credential.
                Ok(_) => {
                    tracing::warn!("cannot renew the credentials: the exec plug-in has failed")
                }
                // The plug-in cannot be stopped, so no other is started until it ends.
                Err(_) => {
                    if !std::mem::replace(&mut self.is_overdue, true) {
                        tracing::warn!("cannot renew the credentials in {RENEWAL_TIMEOUT:?}");
                    }
                    return (self.credentials.client.clone(), self.credentials.generation);
                }
            }
            (self.renewal, self.is_overdue, self.last_attempt) = (None, false, Instant::now());
        }
        (self.credentials.client.clone(), self.credentials.generation)
    }
}

/// A request that gets 401 has had no effect, so it is sent again if the credentials change.
async fn send(
    renewer: Arc<Mutex<Renewer>>,
    request: Request<Body>,
) -> Result<Response<Body>, Error> {
    let (parts, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    let request = || Request::from_parts(parts.clone(), Body::from(body.clone()));
    let (client, generation) = renewer.lock().await.current(None).await;
    let response = client.send(request()).await?;
    if response.status() != StatusCode::UNAUTHORIZED {
        return Ok(response);
    }
    let (client, renewed) = renewer.lock().await.current(Some(generation)).await;
    match renewed == generation {
        true => Ok(response),
        false => client.send(request()).await,
    }
}
