//! Manifests and jobs as bytes, which hosts carry and store without looking inside.

use crate::{Error, Result, detector::Job, error::ensure, model::Manifest};
use alloc::{format, vec::Vec};
use serde::{Serialize, de::DeserializeOwned};

/// The first byte. It changes with any field of a manifest or a job.
const VERSION: u8 = 1;

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(&(VERSION, value)).expect("it is plain data")
}

fn decode<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    let version = bytes.first().copied().unwrap_or(VERSION);
    ensure!(version == VERSION, "the {what} is in format {version}, but this program reads format {VERSION}");
    match postcard::take_from_bytes::<(u8, T)>(bytes) {
        Ok(((_, value), [])) => Ok(value),
        _ => Err(Error::Invalid(format!("the {what} is malformed"))),
    }
}

impl Manifest {
    /// A versioned encoding that differs between any two manifests.
    pub fn encode(&self) -> Vec<u8> {
        encode(self)
    }

    /// Reads what [`encode`](Self::encode) wrote, and checks it.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        decode(bytes, "manifest").and_then(|manifest: Self| manifest.check().map(|()| manifest))
    }
}

impl Job {
    /// A versioned encoding that differs between any two jobs.
    pub fn encode(&self) -> Vec<u8> {
        encode(self)
    }

    /// Reads what [`encode`](Self::encode) wrote, and checks it.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        decode(bytes, "job").and_then(|job: Self| job.check().map(|()| job))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detector::tiny_detector;
    use alloc::string::ToString;

    #[test]
    fn round_trips_and_refuses_other_bytes() {
        let (manifest, job) = (tiny_detector(), Job::new(48, 64));
        assert_eq!((Manifest::decode(&manifest.encode()), Job::decode(&job.encode())), (Ok(manifest), Ok(job.clone())));
        let bytes = job.encode();
        assert!((0..bytes.len()).all(|len| Job::decode(&bytes[..len]).is_err()));
        assert!(Job::decode(&[&bytes[..], &[0]].concat()).is_err());
        assert!(Job::decode(&Job { proposals: 0, ..job }.encode()).is_err());
        assert!(Job::decode(&[&[9], &bytes[1..]].concat()).unwrap_err().to_string().contains("format 9"));
    }
}
