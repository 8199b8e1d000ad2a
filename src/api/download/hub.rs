//! A file on Hugging Face, in the cache that its own client uses.
//!
//! A repository's folder has `blobs/TAG` for each content, `snapshots/COMMIT/FILE` as a link to that, and `refs/REVISION`
//! with the commit's name. Where links cannot be made, the snapshot has the file itself.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ureq::Body;
use ureq::http::Response;

use super::checksum::Checksum;
use super::client::{self, Address, failure, field};
use super::transfer::{self, Expected, Progress, make_folder_of};
use super::variables;
use crate::base::error::{Error, ErrorKind, Result};
use crate::import::onnx::{external_files, is_onnx};
use crate::io::temporary::Temporary;

#[derive(Clone, Debug)]
pub(super) struct HubFile {
    /// `OWNER/REPO`
    repository: String,
    revision: String,
    /// With `/` between its parts.
    file: String,
}

/// What the hub says of a file.
struct Version {
    commit: String,
    tag: String,
    length: Option<u64>,
    content: Address,
}

/// Whether it is one harmless part of a path on every system.
fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn is_inside(file: &str) -> bool {
    file.split('/').all(|part| {
        !matches!(part, "" | "." | "..") && !part.contains(['\\', ':']) && !part.contains(char::is_control)
    })
}

impl HubFile {
    /// `None` unless it starts with `hf:`. The form is `hf:OWNER/REPO[@REVISION]/FILE`, and `hf://` will do too.
    pub fn parse(text: &str) -> Option<Result<Self>> {
        let rest = text.get(..3).filter(|start| start.eq_ignore_ascii_case("hf:")).map(|_| &text[3..])?;
        // Windows' path types turn the slashes round.
        let rest = rest.replace('\\', "/");
        let parse = || {
            let (owner, rest) = rest.trim_start_matches('/').split_once('/')?;
            let (name, file) = rest.split_once('/')?;
            let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
            let is_sound = [owner, name, revision].into_iter().all(is_plain) && is_inside(file);
            is_sound.then(|| Self {
                repository: format!("{owner}/{name}"),
                revision: revision.into(),
                file: file.into(),
            })
        };
        Some(parse().ok_or_else(|| {
            Error::invalid(format!("{text:?} does not name a file on Hugging Face")).with_help(
                "write hf:OWNER/REPO/FILE, or hf:OWNER/REPO@REVISION/FILE for a branch, tag or commit",
            )
        }))
    }

    pub fn url(&self) -> String {
        let escaped = |byte: u8| match byte {
            b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'-' | b'_' | b'.' | b'~' | b'/' => {
                char::from(byte).into()
            }
            _ => format!("%{byte:02X}"),
        };
        let file: String = self.file.bytes().map(escaped).collect();
        format!("{}/{}/resolve/{}/{file}", variables::hub_endpoint(), self.repository, self.revision)
    }

    fn folder(&self, cache: &Path) -> PathBuf {
        cache.join(format!("models--{}", self.repository.replace('/', "--")))
    }

    fn snapshot(&self, cache: &Path, commit: &str) -> PathBuf {
        self.folder(cache).join("snapshots").join(commit).join(self.file.split('/').collect::<PathBuf>())
    }

    fn is_pinned(&self) -> bool {
        self.revision.len() == 40 && self.revision.bytes().all(|digit| digit.is_ascii_hexdigit())
    }

    /// The file as it was when the hub was last asked.
    pub fn cached(&self) -> Option<PathBuf> {
        let cache = variables::hub_cache().ok()?;
        let commit = match self.is_pinned() {
            true => self.revision.clone(),
            false => fs::read_to_string(self.folder(&cache).join("refs").join(&self.revision)).ok()?,
        };
        Some(self.snapshot(&cache, commit.trim())).filter(|file| file.is_file())
    }

    /// With an ONNX model's external data. One that the user has put below `models` wins.
    pub fn fetch(&self, models: &Path, progress: Progress<'_>) -> Result<PathBuf> {
        let revision = if self.revision == "main" { String::new() } else { format!("@{}", self.revision) };
        let by_hand = format!("hf/{}{revision}/{}", self.repository, self.file);
        let by_hand = models.join(by_hand.split('/').collect::<PathBuf>());
        if by_hand.is_file() {
            return Ok(by_hand);
        }
        let path =
            self.latest(progress).map_err(|error| transfer::with_remedy(error, &self.url(), &by_hand))?;
        // Opening the model will say what is wrong with one that cannot be read, or whose data lie elsewhere.
        let names =
            if is_onnx(&path) { external_files(&path).unwrap_or_default() } else { Default::default() };
        for name in names.iter().map(|name| name.trim_start_matches("./")).filter(|name| is_inside(name)) {
            if !path.with_file_name(name).is_file() {
                let folder = &self.file[..self.file.rfind('/').map_or(0, |at| at + 1)];
                let data = Self { file: format!("{folder}{name}"), ..self.clone() };
                let remedy = |error| transfer::with_remedy(error, &data.url(), &path.with_file_name(name));
                data.latest(progress).map_err(remedy)?;
            }
        }
        Ok(path)
    }

    /// Asks the hub whether the cache is up to date, and makes do with the cache if it gets no answer.
    pub fn latest(&self, progress: Progress<'_>) -> Result<PathBuf> {
        let (cache, cached) = (variables::hub_cache()?, self.cached());
        if let Some(file) = cached.as_ref().filter(|_| self.is_pinned()) {
            return Ok(file.clone());
        }
        let Version { commit, tag, length, content } = match (version(self.url()), cached) {
            (Err(error), Some(file)) if error.kind() == ErrorKind::Io => return Ok(file),
            (version, _) => version?,
        };
        let (folder, file) = (self.folder(&cache), self.snapshot(&cache, &commit));
        let (blob, is_new) = (folder.join("blobs").join(&tag), !file.is_file());
        if is_new {
            if !blob.is_file() {
                let expected = Expected { checksum: Checksum::of_tag(&tag), length, limit: u64::MAX };
                // The storage's address is long, and signed.
                let progress = &mut |_: &str, done, length| progress(&self.url(), done, length);
                transfer::download(&content, &expected, [&cache, &blob], progress)?;
            }
            let up: PathBuf = std::iter::repeat_n("..", 2 + self.file.matches('/').count()).collect();
            link(&blob, &up.join("blobs").join(&tag), &file)
                .map_err(|error| transfer::unwritable(&cache, error))?;
        }
        if commit != self.revision {
            // A cache that may only be read still serves what it has.
            let noted = note(&folder.join("refs").join(&self.revision), &commit);
            noted.or_else(|error| if is_new { Err(transfer::unwritable(&cache, error)) } else { Ok(()) })?;
        }
        Ok(file)
    }
}

/// Only the hub gets the token.
fn address(url: String) -> Address {
    let is_hubs = url.starts_with(&format!("{}/", variables::hub_endpoint()));
    Address { token: is_hubs.then(variables::hub_token).flatten(), url }
}

/// Where a redirect leads. The hub's own give only a path.
fn moved(from: &str, location: &str) -> Result<String> {
    let (scheme, rest) = from.split_once("://").unwrap_or_default();
    match location {
        _ if location.starts_with("//") => Ok(format!("{scheme}:{location}")),
        _ if location.starts_with('/') => {
            Ok(format!("{scheme}://{}{location}", rest.split('/').next().unwrap_or(rest)))
        }
        _ if ["https", scheme].iter().any(|safe| location.starts_with(&format!("{safe}://"))) => {
            Ok(location.into())
        }
        _ => Err(failure("it is redirected to an address that is incomplete, or has no encryption")),
    }
}

/// The hub redirects a large file to its storage, and the headers of that redirect describe the file. So they are followed here.
fn version(mut url: String) -> Result<Version> {
    for _ in 0..=client::MAX_REDIRECTS {
        let answer = address(url.clone()).head()?;
        let location = field(&answer, "location").filter(|_| answer.status().is_redirection());
        url = location.map(|location| moved(&url, location)).transpose()?.unwrap_or(url);
        if location.is_none() || field(&answer, "x-linked-etag").is_some() {
            return described(&answer, address(url));
        }
    }
    Err(failure("it is redirected without end"))
}

fn described(answer: &Response<Body>, content: Address) -> Result<Version> {
    let (status, header) = (answer.status(), |name| field(answer, name));
    match status.as_u16() {
        200..=399 => {}
        // The hub does not let on whether a private repository exists.
        401 | 403 => {
            let help = "check the repository's name; a private or gated one needs HF_TOKEN, of an account that has access";
            return Err(client::refused(answer).with_help(help));
        }
        404 => {
            return Err(client::refused(answer).with_help("check the names of the repository and the file"));
        }
        _ => return Err(client::refused(answer)),
    }
    let tag =
        header("x-linked-etag").or(header("etag")).map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
    // Both become parts of paths.
    let [Some(commit), Some(tag)] =
        [header("x-repo-commit"), tag].map(|name| name.filter(|name| is_plain(name)))
    else {
        return Err(failure("the answer is not a hub's: it names no commit, or no checksum")
            .with_help("check HF_ENDPOINT, and any proxy or sign-in page in between"));
    };
    let length = header("x-linked-size").or(header("content-length").filter(|_| status.is_success()));
    Ok(Version {
        commit: commit.into(),
        tag: tag.into(),
        length: length.and_then(|length| length.parse().ok()),
        content,
    })
}

/// Another process may be doing the same.
fn link(blob: &Path, relative: &Path, file: &Path) -> io::Result<()> {
    make_folder_of(file)?;
    if file.is_symlink() && !file.exists() {
        fs::remove_file(file).ok();
    }
    #[cfg(unix)]
    let linked = std::os::unix::fs::symlink(relative, file);
    #[cfg(windows)]
    let linked = std::os::windows::fs::symlink_file(relative, file);
    linked.or_else(|_| if file.is_file() { Ok(()) } else { fs::rename(blob, file) })
}

fn note(reference: &Path, commit: &str) -> io::Result<()> {
    if fs::read_to_string(reference).is_ok_and(|noted| noted == commit) {
        return Ok(());
    }
    make_folder_of(reference)?;
    let temporary = Temporary::new(reference.parent().unwrap_or(reference))?;
    temporary.file().write_all(commit.as_bytes())?;
    temporary.persist(reference)
}

#[cfg(test)]
mod tests {
    #[test]
    fn redirects_stay_encrypted() {
        for (location, expected) in [
            ("https://cdn.test/c", Some("https://cdn.test/c")),
            ("//cdn.test/c", Some("https://cdn.test/c")),
            ("/c?d=http://e", Some("https://hub.test:8443/c?d=http://e")),
            ("http://hub.test:8443/c", None),
        ] {
            assert_eq!(super::moved("https://hub.test:8443/a/b", location).ok().as_deref(), expected);
        }
    }
}
