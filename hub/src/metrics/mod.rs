//! `/metrics`, on the API's port. It serves this process's [`crate::meters`], and the figures that
//! [`fleet`] computes for each scrape. `server` adds the route.

mod fleet;
mod usage;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use axum::{
    Router,
    extract::{Request, State},
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{StatusCode, header, request::Parts};
use jiff::Timestamp;
use roadstead_model::canonical;
use roadstead_telemetry::metrics::{CONTENT_TYPE, Page, Timer};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::{sync::Mutex, task::spawn_blocking, time::timeout};

use crate::{
    api::ApiError,
    auth::{Access, Authenticator, Verb},
    pki::Authorities,
    process_metrics::METERS,
    store::{Store, WORKS},
};

/// Well below Prometheus' own timeout, so that a scrape can report a database that hangs.
const SYNC_TIMEOUT: Duration = Duration::from_secs(3);
const MIN_TOKEN_LENGTH: usize = 16;

#[derive(Debug, clap::Args)]
#[group(id = "metrics")]
pub struct Options {
    /// Holds a bearer token that may read /metrics and nothing else
    #[arg(long, env = "ROADSTEAD_METRICS_TOKEN_FILE", value_name = "FILE")]
    metrics_token_file: Option<PathBuf>,
}

pub struct Metrics {
    store: Store,
    authenticator: Arc<Authenticator>,
    token_file: Option<PathBuf>,
    authorities: Arc<Authorities>,
    provided_certificate: Option<PathBuf>,
    /// Scrapes run one at a time, so that many of them together cannot hold up commits.
    scrape_lock: Mutex<()>,
}

impl Metrics {
    pub fn new(
        store: Store,
        authenticator: Arc<Authenticator>,
        options: Options,
        authorities: Arc<Authorities>,
        provided_certificate: Option<PathBuf>,
    ) -> anyhow::Result<Self> {
        let token_file = options.metrics_token_file;
        token_file.as_deref().map(read_token).transpose()?;
        Ok(Self {
            store,
            authenticator,
            token_file,
            authorities,
            provided_certificate,
            scrape_lock: Mutex::new(()),
        })
    }

    /// Adds the route to `api`, and counts the requests to `api`. The route answers even while the
    /// database is unavailable.
    pub fn add_route(self, api: Router) -> Router {
        let route = Router::new().route("/metrics", get(scrape));
        (api.layer(from_fn(count))).merge(route.with_state(Arc::new(self)))
    }

    async fn authorize(&self, request: &Parts) -> Result<(), ApiError> {
        let bearer = request.headers.get(header::AUTHORIZATION);
        let bearer = bearer.and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        // The file is read each time, so that the token can be replaced. Comparing digests keeps
        // the timing from revealing how much of a guess is right.
        let token = (self.token_file.as_deref()).and_then(|path| read_token(path).ok());
        if let (Some(bearer), Some(token)) = (bearer, token)
            && canonical::digest(bearer) == canonical::digest(token.as_bytes())
        {
            return Ok(());
        }
        let caller = self.authenticator.authenticate(request).await?;
        let access = Access::new(Verb::List, WORKS, "", "");
        match caller.authorize_audited(&access).await?.covers_all() {
            true => Ok(()),
            false => Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "Forbidden",
                "metrics need a token for the whole hub, or the one in --metrics-token-file",
            )),
        }
    }

    fn page(&self, is_current: bool) -> String {
        let mut page = Page::of_process();
        page.gauges(
            "roadstead_hub_info",
            "This replica's release",
            ["version"],
            [([env!("CARGO_PKG_VERSION").into()], 1.0)],
        );
        page.gauge(
            "roadstead_hub_database_up",
            "Whether this replica is up to date with the database",
            is_current.into(),
        );
        let provided = (self.provided_certificate.as_ref()).and_then(|path| fs::read(path).ok());
        let ca = self.authorities.get().bundle();
        let certificates = [
            ("ca", ca.as_bytes()),
            ("provided", provided.as_deref().unwrap_or_default()),
        ];
        page.gauges(
            "roadstead_hub_certificate_expiry_timestamp_seconds",
            "When a certificate runs out that the hub does not renew itself",
            ["certificate"],
            (certificates.into_iter())
                .filter_map(|(name, pem)| Some(([name.into()], expiry(pem)?))),
        );
        METERS.write(&mut page);
        // Stale figures could exceed those of the other replicas, and so win in a `max`.
        if is_current {
            fleet::write(&mut page, &self.store, Timestamp::now());
        }
        page.into_text()
    }
}

async fn scrape(State(metrics): State<Arc<Metrics>>, request: Parts) -> Result<Response, ApiError> {
    let synced = timeout(SYNC_TIMEOUT, metrics.store.sync()).await;
    metrics.authorize(&request).await?;
    let _scraping = metrics.scrape_lock.lock().await;
    let (metrics, is_current) = (metrics.clone(), matches!(synced, Ok(Ok(()))));
    let page = spawn_blocking(move || metrics.page(is_current)).await;
    let page = page.map_err(|_| ApiError::internal("cannot gather the metrics"))?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], page).into_response())
}

async fn count(request: Request, next: Next) -> Response {
    let (method, _timer) = (
        request.method().clone(),
        Timer::start(&METERS.request_duration),
    );
    let response = next.run(request).await;
    (METERS.requests).count(method.as_str(), response.status().as_u16());
    response
}

fn read_token(path: &Path) -> anyhow::Result<String> {
    let flag = || format!("--metrics-token-file {}", path.display());
    let token = fs::read_to_string(path).with_context(|| format!("cannot read {}", flag()))?;
    ensure!(
        token.trim().len() >= MIN_TOKEN_LENGTH,
        "{} must hold a token of at least {MIN_TOKEN_LENGTH} characters",
        flag()
    );
    Ok(token.trim().to_owned())
}

fn expiry(pem: &[u8]) -> Option<f64> {
    let der = CertificateDer::from_pem_slice(pem).ok()?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
    Some(certificate.validity().not_after.timestamp() as f64)
}
