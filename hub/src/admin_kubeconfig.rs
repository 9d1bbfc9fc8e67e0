//! `admin.kubeconfig`, the only place where the administrator's token is written.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::rand::{SecureRandom, SystemRandom};
use roadstead_model::yaml;
use serde_json::{Value, json};

use crate::pki;

pub const FILE_NAME: &str = "admin.kubeconfig";
const CLUSTER: &str = "roadstead";
const USER: &str = "roadstead-admin";
const TOKEN_BYTES: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read or write {0}")]
    File(PathBuf, #[source] io::Error),
    #[error(
        "{0} no longer has the cluster {CLUSTER} and the token of the user {USER}; remove it to get a new token"
    )]
    Unrecognised(PathBuf),
    #[error("the system has no source of random numbers")]
    NoRandomness,
}

/// Points the file at `server`, making it and a new token if it is missing. Returns the token.
pub fn refresh(data_dir: &Path, server: &str, ca_pem: &str) -> Result<String, Error> {
    let path = data_dir.join(FILE_NAME);
    let unrecognised = || Error::Unrecognised(path.clone());
    let existing = match fs::read(&path) {
        Ok(bytes) => Some(yaml::read_one(&bytes).map_err(|_| unrecognised())?),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(Error::File(path, error)),
    };
    // kubectl rewrites the file to record a default namespace, so the rest of it is kept.
    let mut config = match &existing {
        Some(existing) => existing.clone(),
        None => with_token(&new_token()?),
    };
    let token = entry(&mut config, "user", USER).and_then(|user| user["token"].as_str());
    let token = token
        .filter(|token| token.len() >= TOKEN_BYTES)
        .ok_or_else(unrecognised)?
        .to_owned();
    let cluster = entry(&mut config, "cluster", CLUSTER).ok_or_else(unrecognised)?;
    cluster["server"] = server.into();
    cluster["certificate-authority-data"] = BASE64_STANDARD.encode(ca_pem).into();
    if existing.as_ref() != Some(&config) {
        let written = pki::write_private(&path, format!("{config:#}\n").as_bytes());
        written.map_err(|error| Error::File(path, error))?;
    }
    Ok(token)
}

fn new_token() -> Result<String, Error> {
    let mut secret = [0; TOKEN_BYTES];
    SystemRandom::new()
        .fill(&mut secret)
        .map_err(|_| Error::NoRandomness)?;
    Ok(hex::encode(secret))
}

fn with_token(token: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": CLUSTER, "cluster": {}}],
        "users": [{"name": USER, "user": {"token": token}}],
        "contexts": [{"name": CLUSTER, "context": {"cluster": CLUSTER, "user": USER}}],
        "current-context": CLUSTER,
    })
}

/// The `cluster` or `user` of this name.
fn entry<'a>(config: &'a mut Value, sort: &str, name: &str) -> Option<&'a mut Value> {
    let mut entries = config
        .get_mut(format!("{sort}s"))?
        .as_array_mut()?
        .iter_mut();
    entries
        .find(|entry| entry["name"] == name)?
        .get_mut(sort)
        .filter(|body| body.is_object())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_stays_while_the_address_follows_and_removal_revokes_it() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(FILE_NAME);
        let first = refresh(dir.path(), "https://one", "CA").unwrap();
        assert_eq!(refresh(dir.path(), "https://two", "CA").unwrap(), first);
        assert!(fs::read_to_string(&path).unwrap().contains("https://two"));

        fs::write(&path, "users: 3").unwrap();
        assert!(matches!(
            refresh(dir.path(), "https://two", "CA"),
            Err(Error::Unrecognised(_))
        ));
        fs::remove_file(&path).unwrap();
        assert_ne!(refresh(dir.path(), "https://two", "CA").unwrap(), first);
    }
}
