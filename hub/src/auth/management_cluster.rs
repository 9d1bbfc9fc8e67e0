//! The client with which aggregated mode calls the management cluster. Every call has a timeout.

use std::{path::Path, time::Duration};

use anyhow::{Context, anyhow};
use http::{Method, Request, header};
use kube::config::{Config, KubeConfigOptions, Kubeconfig, KubeconfigError};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const JSON: &str = "application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

#[derive(Debug, thiserror::Error)]
pub enum ManagementClusterError {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("{0}")]
    Failed(String),
    #[error("the cluster did not answer within {CALL_TIMEOUT:?}")]
    Timeout,
}

#[derive(Clone)]
pub(super) struct Client(kube::Client);

impl Client {
    pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Self> {
        let config = match kubeconfig {
            None => Config::incluster()
                .context("outside a pod, aggregated mode needs --aggregate-kubeconfig")?,
            Some(path) => {
                let read = Kubeconfig::read_from(path).map_err(|error| match error {
                    // The parser's message shows the lines around the mistake, which may hold a token.
                    KubeconfigError::Parse(_) => {
                        anyhow!("{} is not a valid kubeconfig", path.display())
                    }
                    other => other.into(),
                });
                let read = read.context("cannot use --aggregate-kubeconfig")?;
                Config::from_custom_kubeconfig(read, &KubeConfigOptions::default()).await?
            }
        };
        Ok(Self(roadstead_kubeclient::connect(config)?))
    }

    /// One object of a collection, or `None` if it does not exist.
    pub async fn find(
        &self,
        collection: &str,
        name: &str,
    ) -> Result<Option<Value>, ManagementClusterError> {
        let path = format!(
            "{collection}/{}",
            utf8_percent_encode(name, NON_ALPHANUMERIC)
        );
        match self.call(Method::GET, &path, JSON, Vec::new()).await {
            Err(ManagementClusterError::Refused { code: 404, .. }) => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Reads from the API server's cache, so the list may be slightly stale.
    pub async fn list_metadata(&self, collection: &str) -> Result<Value, ManagementClusterError> {
        let path = format!("{collection}?resourceVersion=0");
        self.call(Method::GET, &path, METADATA_LIST, Vec::new())
            .await
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Value, ManagementClusterError> {
        self.call(method, path, JSON, body.to_string().into_bytes())
            .await
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Vec<u8>,
    ) -> Result<Value, ManagementClusterError> {
        let request = Request::builder().method(method).uri(path);
        let request = request
            .header(header::ACCEPT, accept)
            .header(header::CONTENT_TYPE, JSON);
        let request = request
            .body(body)
            .map_err(|error| ManagementClusterError::Failed(error.to_string()))?;
        match tokio::time::timeout(CALL_TIMEOUT, self.0.request(request)).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) => Err(ManagementClusterError::Refused {
                code: status.code,
                message: status.message,
            }),
            Ok(Err(error)) => Err(ManagementClusterError::Failed(
                anyhow::Error::from(error).root_cause().to_string(),
            )),
            Err(_) => Err(ManagementClusterError::Timeout),
        }
    }
}
