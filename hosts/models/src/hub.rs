//! The Hugging Face Hub, with the settings and the cache of its own clients.

use crate::download::{self, Progress, download, sha256, store};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::path::{Path, PathBuf};
use ureq::{Agent, RequestBuilder, config::RedirectAuthHeaders, typestate::WithoutBody};

/// A file to fetch.
pub struct File {
    pub name: &'static str,
    /// Whether a model must have it.
    pub required: bool,
}

/// Where to fetch from, and where to keep what was fetched.
pub struct Hub {
    agent: Agent,
    endpoint: String,
    cache: PathBuf,
    token: Option<String>,
    offline: bool,
}

/// `owner/name`, unless that looks like a path: it starts with a folder that exists, or ends as a checkpoint does.
///
/// So a mistyped path is not sent to the Hub.
pub fn name(model: &Path) -> Option<&str> {
    let name = model.to_str()?;
    let (owner, repository) = name.split_once('/')?;
    let is_word = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let is_file = [".safetensors", ".pth", ".pt", ".ckpt", ".bin"].iter().any(|ending| name.ends_with(ending));
    (is_word(owner) && is_word(repository) && !is_file && !Path::new(owner).exists()).then_some(name)
}

impl Hub {
    /// Follows `HF_ENDPOINT`, `HF_HOME`, `HF_HUB_CACHE`, `HF_HUB_OFFLINE`, `HF_TOKEN` and `HF_TOKEN_PATH`.
    pub fn from_env() -> Result<Self> {
        let path = |key| std::env::var_os(key).filter(|value| !value.is_empty()).map(PathBuf::from);
        let text = |key| std::env::var(key).ok().filter(|value| !value.is_empty());
        let caches = || path("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")));
        let within = |key, name| path(key).or_else(|| Some(home.as_ref()?.join(name)));
        let token = text("HF_TOKEN").or_else(|| std::fs::read_to_string(within("HF_TOKEN_PATH", "token")?).ok());
        let is_true = |value: String| ["1", "on", "true", "yes"].contains(&value.to_lowercase().as_str());
        Ok(Self {
            agent: download::agent(),
            endpoint: text("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()),
            cache: within("HF_HUB_CACHE", "hub").context("there is no cache folder: set HF_HOME")?,
            token: token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()),
            offline: text("HF_HUB_OFFLINE").is_some_and(is_true),
        })
    }

    /// The folder in the cache that holds a model's `files`, all from one commit. A cached model is used as it is.
    pub fn fetch(&self, name: &str, files: &[File], progress: Progress) -> Result<PathBuf> {
        let root = self.cache.join(format!("models--{}", name.replace('/', "--")));
        let reference = root.join("refs/main");
        // The Hub's clients note a file that a commit lacks as an empty one under `.no_exist`.
        let [present, absent] = ["snapshots", ".no_exist"].map(|folder| root.join(folder));
        let is_settled = |commit: &str, file: &File| {
            present.join(commit).join(file.name).exists()
                || !file.required && (self.offline || absent.join(commit).join(file.name).exists())
        };
        let cached = std::fs::read_to_string(&reference).ok().map(|commit| commit.trim().to_owned());
        if let Some(commit) = cached.filter(|commit| files.iter().all(|file| is_settled(commit, file))) {
            return Ok(present.join(commit));
        }
        ensure!(!self.offline, "it is not in the cache {:?}, and HF_HUB_OFFLINE is set", self.cache);

        let keep = |path: PathBuf, bytes: &[u8]| store(&path, bytes).with_context(|| format!("cannot write {path:?}"));
        let mut commit = String::from("main");
        for file in files {
            let url = format!("{}/{name}/resolve/{commit}/{}", self.endpoint.trim_end_matches('/'), file.name);
            let failed = |cause| anyhow!("cannot download {url} ({cause})");
            let Some(listing) = self.look_up(&url).map_err(failed)? else {
                ensure!(!file.required, "{url} does not exist");
                keep(absent.join(&commit).join(file.name), &[])?;
                continue;
            };
            commit = listing.commit;
            if !is_settled(&commit, file) {
                let bytes = download(self.authorise(self.agent.get(&url)), progress).map_err(failed)?;
                ensure!(listing.hash.is_none_or(|hash| hash == sha256(&bytes)), "{url} does not match its hash");
                keep(present.join(&commit).join(file.name), &bytes)?;
            }
        }
        keep(reference, commit.as_bytes())?;
        Ok(present.join(commit))
    }

    /// What the Hub says of a file, before any redirect to its contents.
    fn look_up(&self, url: &str) -> Result<Option<Listing>> {
        let request = self.authorise(self.agent.head(url)).config().max_redirects(0).build();
        let response = match request.call() {
            Err(ureq::Error::StatusCode(404)) => return Ok(None),
            Err(ureq::Error::StatusCode(401 | 403)) => bail!("there is no such model, or it needs HF_TOKEN"),
            response => response?,
        };
        let hexadecimal = |header, digits| {
            let value = response.headers().get(header)?.to_str().ok()?.trim_matches('"');
            (value.len() == digits && value.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| value.to_owned())
        };
        let commit = hexadecimal("x-repo-commit", 40).context("the answer names no commit; was the model renamed?")?;
        Ok(Some(Listing { commit, hash: hexadecimal("x-linked-etag", 64).or_else(|| hexadecimal("etag", 64)) }))
    }

    /// The token follows a redirect within the Hub, as small files need, and no other.
    fn authorise(&self, request: RequestBuilder<WithoutBody>) -> RequestBuilder<WithoutBody> {
        let request = request.config().redirect_auth_headers(RedirectAuthHeaders::SameHost).build();
        self.token.iter().fold(request, |request, token| request.header("authorization", format!("Bearer {token}")))
    }
}

struct Listing {
    commit: String,
    /// Large files have a SHA-256.
    hash: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    const FILES: [File; 2] = [File { name: "weights", required: true }, File { name: "extra", required: false }];

    /// A hub on loopback with one private model, whose one file ought to hold "right".
    fn hub(cache: &Path, commit: String, body: &'static str) -> Result<Hub> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let endpoint = format!("http://{}/", listener.local_addr()?);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request: String = lines.take_while(|line| !line.is_empty()).collect();
                let status = match () {
                    () if !request.contains("Bearer key") => 401,
                    () if request.contains(" /a/b/resolve/") && request.contains("/weights ") => 200,
                    () => 404,
                };
                let headers = format!("x-repo-commit: {commit}\r\netag: \"{}\"\r\nconnection: close", sha256(b"right"));
                let body = if request.starts_with("GET") { body } else { "" };
                let _ = write!(stream, "HTTP/1.1 {status} -\r\n{headers}\r\ncontent-length: 5\r\n\r\n{body}");
            }
        });
        let agent = Agent::config_builder().proxy(None).build().new_agent();
        Ok(Hub { agent, endpoint, cache: cache.into(), token: Some("key".into()), offline: false })
    }

    #[test]
    fn downloads_once_into_the_usual_layout() -> Result<()> {
        let (cache, commit) = (tempfile::tempdir()?, "c".repeat(40));
        let hub = hub(cache.path(), commit.clone(), "right")?;
        let folder = hub.fetch("a/b", &FILES, &mut |_, _| ())?;
        assert_eq!(folder, cache.path().join("models--a--b/snapshots").join(commit));
        assert_eq!(std::fs::read(folder.join("weights"))?, b"right");
        assert_eq!(Hub { token: None, ..hub }.fetch("a/b", &FILES, &mut |_, _| ())?, folder, "any request would fail");
        Ok(())
    }

    #[test]
    fn keeps_nothing_from_a_failure() -> Result<()> {
        let cache = tempfile::tempdir()?;
        let serving = |body| hub(cache.path(), "c".repeat(40), body);
        for (hub, name, cause) in [
            (serving("wrong")?, "a/b", "does not match its hash"),
            (serving("ri")?, "a/b", "cannot download"),
            (serving("right")?, "a/c", "does not exist"),
            (Hub { token: None, ..serving("right")? }, "a/b", "HF_TOKEN"),
            (Hub { offline: true, ..serving("right")? }, "a/b", "HF_HUB_OFFLINE"),
            (hub(cache.path(), "./".repeat(20), "right")?, "a/b", "names no commit"),
        ] {
            let error = hub.fetch(name, &FILES, &mut |_, _| ()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
            assert_eq!(cache.path().read_dir()?.count(), 0);
        }
        Ok(())
    }

    #[test]
    fn paths_are_not_names() {
        assert!(name("facebook/detr-resnet-50".as_ref()).is_some());
        for path in ["starter", "./detr", "../detr", "/detr", "a/b/c", "a/b?c", "runs/best.pt", "src/absent"] {
            assert_eq!(name(path.as_ref()), None);
        }
    }
}
