//! torchvision's official COCO checkpoints: fetching, caching and recognising them.

use crate::download::{Progress, download, sha256, store};
use anyhow::{Context, Result, anyhow, ensure};
use std::path::{Path, PathBuf};
use ureq::Agent;

/// Where torchvision publishes its checkpoints.
pub const HOST: &str = "https://download.pytorch.org/models";
/// Smaller than any official checkpoint, so not worth hashing.
const MIN_BYTES: usize = 100 << 20;

/// A published checkpoint.
pub struct Official<'a> {
    /// What `--model` calls it.
    pub name: &'a str,
    /// Its file name before the hash.
    pub stem: &'a str,
    /// The first eight hexadecimal digits of its SHA-256.
    pub hash: &'a str,
    /// The batch-norm epsilon that torchvision runs it with.
    pub epsilon: f64,
}

/// The checkpoints that can be asked for by name.
pub static ALL: [Official; 2] = [
    Official { name: "coco", stem: "fasterrcnn_resnet50_fpn_coco", hash: "258fb6c6", epsilon: 0.0 },
    Official { name: "coco-v2", stem: "fasterrcnn_resnet50_fpn_v2_coco", hash: "dd69338a", epsilon: 1e-5 },
];

/// The part of a file's SHA-256 that torchvision puts in its name.
fn short_hash(bytes: &[u8]) -> String {
    sha256(bytes)[..8].into()
}

/// COCO's label names, indexed by category id.
pub fn labels() -> Vec<String> {
    include_str!("coco-labels.txt").lines().map(String::from).collect()
}

/// Where downloads are kept: `$MALOD_CACHE`, or else `malod` in the user's cache folder.
pub fn cache() -> Result<PathBuf> {
    let chosen = std::env::var_os("MALOD_CACHE").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    chosen.or_else(|| Some(dirs::cache_dir()?.join("malod"))).context("there is no cache folder: set MALOD_CACHE")
}

impl Official<'_> {
    /// The official checkpoint that has these contents, whatever its file is called.
    pub fn recognise(bytes: &[u8]) -> Option<&'static Official<'static>> {
        let hash = (bytes.len() > MIN_BYTES).then(|| short_hash(bytes))?;
        ALL.iter().find(|official| official.hash == hash)
    }

    /// The checkpoint's bytes: from `cache` if they are there and intact, else from `host`.
    pub fn fetch(&self, agent: &Agent, host: &str, cache: &Path, progress: Progress) -> Result<Vec<u8>> {
        let file = format!("{}-{}.pth", self.stem, self.hash);
        let path = cache.join(&file);
        if let Some(bytes) = std::fs::read(&path).ok().filter(|bytes| short_hash(bytes) == self.hash) {
            return Ok(bytes);
        }
        let unwritable = || format!("cannot write to the cache folder {cache:?}");
        std::fs::create_dir_all(cache).with_context(unwritable)?;
        let url = format!("{host}/{file}");
        let bytes = download(agent.get(&url), progress).map_err(|cause| {
            anyhow!("cannot download {url} ({cause}); if you are offline, copy that file into {cache:?}")
        })?;
        ensure!(short_hash(&bytes) == self.hash, "the download of {url} does not match the hash in its name");
        store(&path, &bytes).with_context(unwritable)?;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    const FILE: &[u8] = include_bytes!("../tests/fixtures/form-legacy-old-names.pth");

    /// Fetches from a server on loopback that promises all of `FILE`, and sends `body`.
    fn fetch(status: &'static str, body: Vec<u8>, cache: &Path) -> Result<(Vec<u8>, u64)> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let host = format!("http://{}", listener.local_addr()?);
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept()?;
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", FILE.len())?;
            stream.write_all(&body)
        });
        let mut downloaded = 0;
        let official = Official { hash: &short_hash(FILE), ..ALL[0] };
        let direct = Agent::config_builder().proxy(None).build().new_agent();
        Ok((official.fetch(&direct, &host, cache, &mut |bytes, _| downloaded = bytes)?, downloaded))
    }

    #[test]
    fn downloads_once_and_again_if_the_cache_is_damaged() -> Result<()> {
        let (cache, whole) = (tempfile::tempdir()?, (FILE.to_vec(), FILE.len() as u64));
        assert!(fetch("200 OK", FILE.to_vec(), cache.path())? == whole);
        assert!(fetch("404 Not Found", vec![], cache.path())? == (FILE.to_vec(), 0));
        std::fs::write(cache.path().read_dir()?.next().unwrap()?.path(), &FILE[..1000])?;
        assert!(fetch("200 OK", FILE.to_vec(), cache.path())? == whole);
        Ok(())
    }

    #[test]
    fn keeps_no_interrupted_wrong_or_failed_download() -> Result<()> {
        let cache = tempfile::tempdir()?;
        for (status, body, cause) in [
            ("200 OK", FILE[..1000].to_vec(), "if you are offline"),
            ("200 OK", vec![0; FILE.len()], "does not match the hash"),
            ("404 Not Found", vec![], "404"),
        ] {
            let error = fetch(status, body, cache.path()).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
            assert_eq!(cache.path().read_dir()?.count(), 0);
        }
        Ok(())
    }
}
