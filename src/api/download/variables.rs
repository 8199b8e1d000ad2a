//! The environment. Hugging Face's variables mean what they do to its own client, `huggingface_hub`.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::error::{Error, ErrorKind, Result};
use crate::runtime::DeviceOptions;

/// The first of them that is set and not blank.
pub(super) fn text(names: &[&str]) -> Option<String> {
    names
        .iter()
        .filter_map(|name| env::var(name).ok())
        .map(|text| text.trim().to_owned())
        .find(|text| !text.is_empty())
}

fn is_true(names: &[&str]) -> bool {
    text(names).is_some_and(|text| ["1", "on", "yes", "true"].contains(&text.to_ascii_lowercase().as_str()))
}

/// A `.env` file or a Dockerfile leaves `~` as it is.
fn path(names: &[&str]) -> Option<PathBuf> {
    let path = PathBuf::from(names.iter().filter_map(env::var_os).find(|path| !path.is_empty())?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(dirs::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}

fn homeless(variable: &str) -> Error {
    Error::new(ErrorKind::Io, "this user has no cache folder").with_help(format!("name one with {variable}"))
}

/// Where anywarp keeps models. `cache` overrides the environment.
pub(super) fn models_folder(cache: Option<&Path>) -> Result<PathBuf> {
    let named = cache.map(PathBuf::from).or_else(|| path(&["ANYWARP_CACHE_DIR"]));
    let cache = named.or_else(|| DeviceOptions::new().cache_folder());
    Ok(cache.ok_or_else(|| homeless("ANYWARP_CACHE_DIR"))?.join("models"))
}

/// It is under `~/.cache` on every system.
fn hub_home() -> Option<PathBuf> {
    let caches = || path(&["XDG_CACHE_HOME"]).or_else(|| Some(dirs::home_dir()?.join(".cache")));
    path(&["HF_HOME"]).or_else(|| Some(caches()?.join("huggingface")))
}

pub(super) fn hub_cache() -> Result<PathBuf> {
    let named = path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]);
    named.or_else(|| Some(hub_home()?.join("hub"))).ok_or_else(|| homeless("HF_HOME"))
}

pub(super) fn hub_endpoint() -> String {
    text(&["HF_ENDPOINT"]).map_or("https://huggingface.co".into(), |text| text.trim_end_matches('/').into())
}

/// The variable's, or else the one that `hf auth login` stored.
pub(super) fn hub_token() -> Option<String> {
    let stored = || {
        let file = path(&["HF_TOKEN_PATH"]).or_else(|| Some(hub_home()?.join("token")))?;
        Some(std::fs::read_to_string(file).ok()?.trim().to_owned()).filter(|token| !token.is_empty())
    };
    let is_wanted = !is_true(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]);
    is_wanted.then(|| text(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(stored))?
}

pub(super) fn is_offline() -> bool {
    is_true(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}

/// How long a server may stay silent.
pub(super) fn patience(variable: &str) -> Duration {
    let seconds = text(&[variable]).and_then(|text| text.parse::<u64>().ok()).filter(|&seconds| seconds > 0);
    // A day, so that adding it to the clock cannot overflow.
    Duration::from_secs(seconds.unwrap_or(10).min(86_400))
}
