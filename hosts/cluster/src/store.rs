//! A server's shares of models, on disk.
//!
//! Each version is a file: [`MAGIC`], a frame with its [`Listing`], the parcel, and a BLAKE3 hash of all that. It
//! gets its name only when it is whole and synced.

use crate::{
    Failure,
    failure::require,
    wire::{self, Listing, Version},
};
use anyhow::Context;
use malod_core::{
    ServerId,
    client::Parcel,
    model::{Manifest, Model},
};
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

/// Ends in the format's version.
const MAGIC: &[u8] = b"malod shares 1\n";
const COMPLETE: &str = "shares";
const PARTIAL: &str = "partial";

/// Checks the contents of `server`'s file of shares.
pub fn parse(server: ServerId, bytes: &[u8]) -> Result<(Listing, Manifest, Parcel), Failure> {
    require!(bytes.starts_with(MAGIC), "it is not a file of shares in format 1");
    let checked = bytes.split_last_chunk::<32>().filter(|(contents, hash)| blake3::hash(contents) == **hash);
    let rest = checked.and_then(|(contents, _)| contents.strip_prefix(MAGIC));
    let mut rest = rest.ok_or_else(|| Failure::refused("its checksum is wrong"))?;
    let listing: Listing = wire::read(&mut rest, wire::MAX_LISTING)?;
    wire::check_name(&listing.name)?;
    let manifest = Manifest::decode(&listing.manifest)?;
    let parcel = Parcel::from_bytes(server, rest, manifest.values(), size_of::<u64>())?;
    manifest.check_parcel(&parcel)?;
    Ok((listing, manifest, parcel))
}

pub struct Store {
    server: ServerId,
    folder: PathBuf,
    listings: Mutex<Vec<Listing>>,
    /// Files that could not be read at the start, and why.
    damaged: Mutex<BTreeMap<PathBuf, Failure>>,
}

impl Store {
    /// Checks every file in `folder`, and deletes what an interrupted push left.
    pub fn open(server: ServerId, folder: &Path) -> anyhow::Result<Self> {
        let store = Self { server, folder: folder.into(), listings: Mutex::default(), damaged: Mutex::default() };
        let scan = || -> io::Result<()> {
            let mut builder = fs::DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            builder.recursive(true).create(folder)?;
            for entry in fs::read_dir(folder)? {
                let path = entry?.path();
                match path.extension().and_then(|extension| extension.to_str()) {
                    Some(PARTIAL) => fs::remove_file(path)?,
                    Some(COMPLETE) => match store.read(&path) {
                        Ok((listing, ..)) if store.path(&listing) == path => store.listings.lock().push(listing),
                        Ok(_) => drop(store.damaged.lock().insert(path, Failure::refused("it was renamed"))),
                        Err(failure) => drop(store.damaged.lock().insert(path, failure)),
                    },
                    _ => {}
                }
            }
            Ok(())
        };
        scan().with_context(|| folder.display().to_string())?;
        Ok(store)
    }

    /// Every version of `name`, or of all models.
    pub fn list(&self, name: Option<&str>) -> Vec<Listing> {
        self.listings.lock().iter().filter(|listing| name.is_none_or(|name| listing.name == name)).cloned().collect()
    }

    /// A line for each damaged file that is still there.
    pub fn problems(&self) -> Vec<String> {
        let mut damaged = self.damaged.lock();
        damaged.retain(|path, _| path.exists());
        let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
        damaged.iter().map(|(path, failure)| format!("{} is damaged: {failure}", name(path))).collect()
    }

    /// Reads and expands a stored version, or the one in `staged`.
    pub fn load(&self, listing: &Listing, staged: Option<&Path>) -> Result<Model, Failure> {
        let read = self.read(staged.unwrap_or(&self.path(listing)));
        let (_, manifest, parcel) =
            read.map_err(|failure| Failure::aborted(format!("cannot load model {}: {failure}", listing.name)))?;
        Ok(Model::from_parcel(manifest, &parcel)?)
    }

    /// Writes a version to a private file that is deleted unless committed. It reads all `len` bytes of `parcel`
    /// even if the disk is full, so that the owner gets to hear why.
    pub fn stage(&self, listing: &Listing, parcel: &mut impl Read, len: usize) -> Result<NamedTempFile, Failure> {
        let mut file = tempfile::Builder::new().suffix(&format!(".{PARTIAL}")).tempfile_in(&self.folder);
        let mut write = |bytes: &[u8]| {
            if let Ok(Err(error)) = file.as_mut().map(|file| file.as_file().write_all(bytes)) {
                file = Err(error);
            }
        };
        let (head, mut hasher) = ([MAGIC, &wire::frame(listing)].concat(), blake3::Hasher::new());
        hasher.update(&head);
        write(&head);
        let mut buffer = Zeroizing::new(vec![0; 1 << 16]);
        for start in (0..len).step_by(buffer.len()) {
            let chunk = &mut buffer[..(len - start).min(1 << 16)];
            parcel.read_exact(chunk)?;
            hasher.update(chunk);
            write(chunk);
        }
        write(hasher.finalize().as_bytes());
        file.map_err(trouble)
    }

    /// Makes a staged version durable, and lists it.
    pub fn commit(&self, listing: &Listing, staged: NamedTempFile) -> Result<(), Failure> {
        staged.as_file().sync_all().map_err(trouble)?;
        staged.persist(self.path(listing)).map_err(|error| trouble(error.error))?;
        self.sync()?;
        self.listings.lock().push(listing.clone());
        Ok(())
    }

    /// Deletes the versions of `name`, but for `keep`.
    pub fn retire(&self, name: &str, keep: Option<Version>) -> Result<(), Failure> {
        for listing in self.list(Some(name)).iter().filter(|listing| Some(listing.version) != keep) {
            match fs::remove_file(self.path(listing)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(trouble(error)),
                _ => self.listings.lock().retain(|other| other != listing),
            }
        }
        self.sync()
    }

    fn path(&self, Listing { name, version, .. }: &Listing) -> PathBuf {
        self.folder.join(format!("{name}.{}-{}.{COMPLETE}", version.serial, hex::encode(version.id)))
    }

    fn read(&self, path: &Path) -> Result<(Listing, Manifest, Parcel), Failure> {
        parse(self.server, &Zeroizing::new(fs::read(path).map_err(Failure::aborted)?))
    }

    fn sync(&self) -> Result<(), Failure> {
        File::open(&self.folder).and_then(|folder| folder.sync_all()).map_err(trouble)
    }
}

fn trouble(error: io::Error) -> Failure {
    Failure::aborted(format!("cannot write to its store: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use malod_core::detector::tiny_detector;

    #[test]
    fn a_file_parses_only_if_its_manifest_and_weights_agree_on_being_public() {
        let manifest = |public| Manifest { public, ..tiny_detector() };
        let (server, weights) = (ServerId::ALL[0], vec![0; tiny_detector().values()]);
        for (listed, shared) in [(false, false), (false, true), (true, false), (true, true)] {
            let (version, manifest_bytes) = (Version { serial: 1, id: [0; 16] }, manifest(listed).encode());
            let listing =
                Listing { name: "m".into(), version, owner: vec![4], manifest: manifest_bytes, notes: String::new() };
            let parcels = manifest(shared).share(&weights, &mut crate::fresh_rng().unwrap()).unwrap();
            let contents = [MAGIC, &wire::frame(&listing), &parcels[0].to_bytes()].concat();
            let file = [&contents[..], blake3::hash(&contents).as_bytes()].concat();
            assert_eq!(parse(server, &file).is_ok(), listed == shared, "listed {listed}, shared {shared}");
        }
    }
}
