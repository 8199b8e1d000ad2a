//! The flow models that have a name.

use std::path::{Path, PathBuf};

use super::checksum::Checksum;
use super::client::Address;
use super::hub::HubFile;
use super::transfer::{self, Expected, Progress};
use super::variables;
use crate::base::error::Result;

/// Trained weights that [`fetch`](super::fetch) gets from their publisher.
#[derive(Debug)]
pub struct NamedModel {
    /// Such as `neuflow2`.
    pub name: &'static str,
    /// The network, and what it was trained on.
    pub network: &'static str,
    /// About how large its file is.
    pub megabytes: u32,
    /// That of the publisher's repository. The training data have terms of their own.
    pub licence: &'static str,
    /// The published mean end-point error on Sintel's clean and final passes, in pixels.
    pub error: [f64; 2],
    /// Which part of Sintel that is for, and who measured it. Errors on different parts cannot be compared.
    pub error_on: &'static str,
    /// Its name in anywarp's cache.
    file: &'static str,
    origin: Origin,
}

#[derive(Debug)]
enum Origin {
    /// A folder that has the file, whose content never changes.
    Fixed(&'static str, Checksum<'static>),
    /// Its authors publish no checksum but the hub's.
    Hub(&'static str),
}

/// torchvision's file names end in the start of their SHA-256.
const TORCHVISION: &str = "https://download.pytorch.org/models";

static MODELS: [NamedModel; 4] = [
    NamedModel {
        name: "neuflow2",
        network: "NeuFlow v2, the authors' mixed training",
        megabytes: 36,
        licence: "Apache-2.0",
        error: [1.00, 1.66],
        error_on: "training set, trained on; by ptlflow",
        file: "neuflow_mixed.pth",
        origin: Origin::Fixed(
            "https://raw.githubusercontent.com/neufieldrobotics/NeuFlow_v2/204b5e3744461d90303b9ff82caa7a1bb56a2ca2",
            Checksum::GitBlob("2152e111910de87297af42923d6ed679958b713d"),
        ),
    },
    NamedModel {
        name: "sea-raft",
        network: "SEA-RAFT M, fine-tuned on Spring",
        megabytes: 79,
        licence: "BSD-3-Clause",
        error: [1.39, 2.30],
        error_on: "training set, trained on; by ptlflow",
        file: "Tartan-C-T-TSKH-spring540x960-M.safetensors",
        origin: Origin::Hub("hf:MemorySlices/Tartan-C-T-TSKH-spring540x960-M/model.safetensors"),
    },
    NamedModel {
        name: "raft-large",
        network: "RAFT large, torchvision's C_T_SKHT_V2",
        megabytes: 21,
        licence: "BSD-3-Clause",
        error: [1.82, 3.07],
        error_on: "test set; by torchvision",
        file: "raft_large_C_T_SKHT_V2-ff5fadd5.pth",
        origin: Origin::Fixed(TORCHVISION, Checksum::Sha256("ff5fadd5")),
    },
    NamedModel {
        name: "raft-small",
        network: "RAFT small, torchvision's C_T_V2",
        megabytes: 4,
        licence: "BSD-3-Clause",
        error: [1.99, 3.28],
        error_on: "training set, not trained on; by torchvision",
        file: "raft_small_C_T_V2-01064c6d.pth",
        origin: Origin::Fixed(TORCHVISION, Checksum::Sha256("01064c6d")),
    },
];

/// All that have a name.
pub fn models() -> &'static [NamedModel] {
    &MODELS
}

impl NamedModel {
    /// In either case, and with `_` for `-`.
    pub(super) fn find(name: &str) -> Option<&'static Self> {
        MODELS.iter().find(|model| model.name.eq_ignore_ascii_case(&name.replace('_', "-")))
    }

    fn on_hub(name: &str) -> HubFile {
        HubFile::parse(name).and_then(Result::ok).expect("the table's names are sound")
    }

    /// The address that it is downloaded from.
    pub fn source(&self) -> String {
        match self.origin {
            Origin::Fixed(folder, _) => {
                let mirror = variables::text(&["ANYWARP_MODELS_MIRROR"]);
                format!("{}/{}", mirror.as_deref().unwrap_or(folder).trim_end_matches('/'), self.file)
            }
            Origin::Hub(name) => Self::on_hub(name).url(),
        }
    }

    /// Its file, if that is on this machine. This does not use the network.
    pub fn cached(&self) -> Option<PathBuf> {
        self.cached_in(None)
    }

    /// The same, with a cache folder in place of the environment's.
    pub(crate) fn cached_in(&self, cache: Option<&Path>) -> Option<PathBuf> {
        self.found(&variables::models_folder(cache).ok()?)
    }

    fn found(&self, models: &Path) -> Option<PathBuf> {
        Some(models.join(self.file)).filter(|file| file.is_file()).or_else(|| match self.origin {
            Origin::Fixed(..) => None,
            Origin::Hub(name) => Self::on_hub(name).cached(),
        })
    }

    pub(super) fn fetch(&self, models: &Path, progress: Progress<'_>) -> Result<PathBuf> {
        if let Some(file) = self.found(models) {
            return Ok(file);
        }
        let (url, file) = (self.source(), models.join(self.file));
        let fetched = match self.origin {
            Origin::Fixed(_, checksum) => {
                let limit = 2_000_000 * u64::from(self.megabytes);
                let expected = Expected { checksum: Some(checksum), length: None, limit };
                let address = Address { url: url.clone(), token: None };
                transfer::download(&address, &expected, [models, &file], progress).map(|()| file.clone())
            }
            Origin::Hub(name) => Self::on_hub(name).latest(progress),
        };
        fetched.map_err(|error| transfer::with_remedy(error, &url, &file).within(self.name))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// The tests of the command cannot see this succeed, since they do not have the published files.
    #[test]
    fn a_file_with_its_published_checksum_is_kept() {
        // From `sha256sum` and `git hash-object`.
        for checksum in
            [Checksum::Sha256("9a129038"), Checksum::GitBlob("3ab313fff6f41bb35969cd359e9ddfb8033b3ac2")]
        {
            let (server, cache) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
            let folder = format!("http://{}", server.local_addr().unwrap()).leak();
            let is_proxied =
                ureq::Proxy::try_from_env().is_some_and(|proxy| !proxy.is_no_proxy(&folder.parse().unwrap()));
            if variables::is_offline() || is_proxied || variables::text(&["ANYWARP_MODELS_MIRROR"]).is_some()
            {
                return println!("NOT TESTED: downloads, which this environment turns off or away");
            }
            // It answers once, and gives no length.
            std::thread::spawn(move || {
                let (mut stream, _) = server.accept().unwrap();
                BufReader::new(&stream).lines().map_while(|line| line.ok()).find(String::is_empty);
                stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nweights").unwrap();
            });
            let model = NamedModel { origin: Origin::Fixed(folder, checksum), ..MODELS[0] };
            for _ in 0..2 {
                let file = model.fetch(cache.path(), &mut |_, _, _| ()).unwrap();
                assert_eq!(
                    (&file, &*std::fs::read(&file).unwrap()),
                    (&cache.path().join(model.file), &b"weights"[..])
                );
            }
            assert_eq!(cache.path().read_dir().unwrap().count(), 1);
        }
    }
}
