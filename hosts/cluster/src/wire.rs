//! What travels inside TLS.
//!
//! A frame is one byte of [`VERSION`], a 32-bit little-endian length, and that many bytes: a
//! [postcard](https://postcard.rs/wire/1.1/) message, or a parcel of shares. The reader always knows a
//! limit for the length. The caller sends one [`Request`]; each variant says what follows.
//! Add variants at the end, so that the others keep their numbers.

use crate::{Failure, Settings, failure::require};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use std::{
    fmt,
    io::{self, Read},
    time::Duration,
};

/// The first byte of every frame.
pub const VERSION: u8 = 1;
/// The most bytes in a [`Request`] or a [`Control`].
pub const MAX_REQUEST: usize = 4 << 10;
/// The most bytes in a [`Listing`] or a [`Push`].
pub const MAX_LISTING: usize = 256 << 10;
/// The most models that a server holds.
pub const MAX_MODELS: usize = 32;
/// The most bytes in a [`Reply`]: two versions of every model, and a little more.
pub const MAX_REPLY: usize = (2 * MAX_MODELS + 1) * MAX_LISTING;

/// The most records in a [`Reply`].
pub const MAX_RECORDS: usize = 16;
/// The most entries in any list of a [`Reply`].
pub const MAX_LIST: usize = 4 * MAX_MODELS;

/// Names a job among the servers: a hash of its caller's key and nonce.
pub type Ticket = [u8; 32];

/// The first message of a connection. A camera speaks [`malod_core::frame`] instead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Answered by [`Reply::Report`].
    Status {
        /// List only this model.
        model: Option<&'a str>,
    },
    /// Once all four servers have sent [`Reply::Accepted`], the client sends each its parcel of pixels. They send
    /// [`Reply::Progress`] at least once a second, then [`Reply::Done`].
    Detect {
        /// The model's name.
        model: &'a str,
        /// Its version.
        version: Version,
        /// From [`Job::encode`](malod_core::detector::Job::encode).
        job: &'a [u8],
    },
    /// Locks a name. The server sends [`Reply::Report`]. Then, each time that all four have answered, the owner sends:
    /// a [`Push`], for [`Reply::Accepted`]; its parcel of weights, for [`Reply::Progress`] and [`Reply::Done`]; and an
    /// empty frame, which retires the previous version, for [`Reply::Accepted`].
    Push {
        /// The model's name.
        model: &'a str,
    },
    /// Deletes every version of a model. Answered by a [`Reply::Report`] that lists them.
    Remove {
        /// The model's name.
        model: &'a str,
    },
    /// From a server to a higher one. Both sides send a [`Hello`], and then [`Control`] messages.
    Control,
    /// From a server to a higher one. The rest of the connection is one lane of a job.
    Lane {
        /// The job.
        ticket: Ticket,
        /// The lane's number.
        lane: usize,
    },
    /// From a viewer. Answered by [`Reply::Records`], after up to a second if there are none.
    Watch {
        /// List only this camera's.
        camera: Option<&'a str>,
        /// For each server, the ids of the frames that it may now forget.
        seen: [Vec<[u8; 32]>; 4],
    },
}

/// A server's answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The last message, in place of any other.
    Failed(Failure),
    /// Go on.
    Accepted,
    /// The stage that the job is in. It doubles as a keepalive.
    Progress(String),
    /// The job is over.
    Done(Done),
    /// The server's state.
    Report(Report),
    /// The oldest results that the caller has not yet seen.
    Records(#[serde(deserialize_with = "short_list")] Vec<Record>),
}

/// What is public about one frame of a camera. Honest servers describe it alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// Its job's nonce.
    pub id: [u8; 32],
    /// The camera's name in the cluster file.
    pub camera: String,
    /// Changes when the camera starts again.
    pub run: u64,
    /// Counts every frame of the run, from 0.
    pub number: u64,
    /// How many frames of the run the camera had dropped.
    pub dropped: u64,
    /// Its height and width.
    pub size: [usize; 2],
    /// The same after resizing, which is what the boxes refer to.
    pub resized: [usize; 2],
    /// The model's name.
    pub model: String,
    /// The [id](Version::id) of the model's version.
    pub version: [u8; 16],
    /// The number of values in the result.
    pub output_len: usize,
}

/// What one server holds of a frame, for its viewer.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    /// The frame.
    pub frame: Frame,
    /// When it came, in milliseconds since 1970.
    pub time: u64,
    /// The server's shares of the result.
    pub output: Result<Vec<u8>, Failure>,
    /// The number after the last one of this run that the viewer took.
    pub expected: u64,
    /// How many results just before this one the backlog had no room for.
    pub overflowed: u64,
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record").field("frame", &self.frame).finish_non_exhaustive()
    }
}

/// One server's part of a result.
#[derive(Clone, Serialize, Deserialize)]
pub struct Done {
    /// Its shares.
    pub output: Vec<u8>,
    /// The start of each stage, then the end.
    #[serde(deserialize_with = "short_list")]
    pub marks: Vec<Mark>,
}

impl fmt::Debug for Done {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Done").field("marks", &self.marks).finish_non_exhaustive()
    }
}

/// What a server had used since the start of a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mark {
    /// The stage that begins here.
    pub stage: String,
    /// Wall time.
    pub seconds: f64,
    /// User plus system time of its process.
    pub cpu_seconds: f64,
    /// Bytes sent to the other servers.
    pub bytes_sent: u64,
    /// Rounds.
    pub rounds: u64,
}

/// A server's state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// Its version and settings.
    pub hello: Hello,
    /// What is wrong with its links and files.
    #[serde(deserialize_with = "short_list")]
    pub problems: Vec<String>,
    /// How many jobs run or wait.
    pub jobs: usize,
    /// Every version that it holds.
    #[serde(deserialize_with = "short_list")]
    pub models: Vec<Listing>,
}

/// What two servers compare before they work together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// The program's version and its protocol's. The four servers must run the same.
    pub program: String,
    /// The settings in its cluster file.
    pub settings: Settings,
    /// A digest of the four servers' keys, in order.
    pub group: [u8; 32],
}

impl Hello {
    pub(crate) fn new(settings: &Settings, group: &[crate::ServerEntry; 4]) -> Self {
        let group = blake3::hash(group.each_ref().map(|server| server.key.0).as_flattened()).into();
        let program = format!("{} (protocol {})", env!("CARGO_PKG_VERSION"), malod_core::PROTOCOL);
        Self { program, settings: settings.clone(), group }
    }

    /// Says how `theirs` differs from this, if it does.
    pub(crate) fn difference(&self, theirs: &Self) -> Option<String> {
        if theirs.program != self.program {
            Some(format!("it runs malod {:.32}, not {}", theirs.program, self.program))
        } else if theirs.group != self.group {
            Some("its cluster file lists other servers, or another order".into())
        } else {
            self.settings.difference(&theirs.settings)
        }
    }
}

/// One push of a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    /// One more than that of the version which it replaced.
    pub serial: u32,
    /// Random, so that shares from two pushes never meet.
    pub id: [u8; 16],
}

/// All that is public about one version of a model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// Its name.
    pub name: String,
    /// Its version.
    pub version: Version,
    /// Its owner's public key.
    pub owner: Vec<u8>,
    /// From [`Manifest::encode`](malod_core::model::Manifest::encode).
    pub manifest: Vec<u8>,
    /// What the owner tells clients, such as the names of the labels. Servers do not read it.
    pub notes: String,
}

/// A new version of a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Push {
    /// The version that serves until this one is complete. Any others are left from failed pushes, and are deleted.
    pub previous: Option<Version>,
    /// The new one.
    pub listing: Listing,
}

/// What servers tell each other between jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Control {
    /// A keepalive, with the time on its sender's clock.
    Ping(Duration),
    /// The sender has its input for this job.
    Ready(Ticket),
    /// From server 0: this job is next, and whether the servers are [far apart](Settings::distance).
    Start(Ticket, bool),
    /// The sender has given this job up.
    Abort(Ticket, String),
    /// Returns the time in a `Ping`.
    Pong(Duration),
}

/// Stops at [`MAX_LIST`] entries, as empty ones take far more memory than bytes.
fn short_list<'a, D: Deserializer<'a>, T: Deserialize<'a>>(from: D) -> Result<Vec<T>, D::Error> {
    Ok(heapless::Vec::<T, MAX_LIST>::deserialize(from)?.into_iter().collect())
}

/// Checks a model's name, which is also part of a file name.
pub fn check_name(name: &str) -> Result<(), Failure> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    require!(
        name.len() <= 64 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.bytes().all(allowed),
        "{name:?} is not a model's name: use up to 64 letters, digits, '.', '_' and '-', the first a letter or digit"
    );
    Ok(())
}

/// The most bytes in a parcel of `len` values: they, and a few seeds.
pub(crate) fn parcel_limit(len: usize, bytes_each: usize) -> usize {
    len * bytes_each + 256
}

/// What precedes a body of `len` bytes.
pub fn header(len: u32) -> [u8; 5] {
    let [a, b, c, d] = len.to_le_bytes();
    [VERSION, a, b, c, d]
}

/// `message` as a frame.
pub fn frame(message: &impl Serialize) -> Vec<u8> {
    let body = postcard::to_vec(message).expect("messages are plain data");
    [&header(body.len() as u32)[..], &body].concat()
}

/// Reads a header, and gives the length of the body if that is within `limit`.
pub fn read_header(reader: &mut impl Read, limit: usize) -> Result<usize, Failure> {
    let mut header = [0; 5];
    reader.read_exact(&mut header)?;
    let [version, len @ ..] = header;
    let len = u32::from_le_bytes(len) as usize;
    require!(version == VERSION, "one side speaks version {version} of the wire format, the other version {VERSION}");
    require!(len <= limit, "a message of {len} bytes exceeds the limit of {limit}");
    Ok(len)
}

/// Reads a frame's body. Memory grows only as bytes arrive.
pub fn read_body(reader: &mut impl Read, limit: usize) -> Result<Vec<u8>, Failure> {
    let (len, mut body) = (read_header(reader, limit)?, Vec::new());
    if reader.take(len as u64).read_to_end(&mut body)? < len {
        return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
    }
    Ok(body)
}

/// The message that fills `body`.
pub fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Failure> {
    match postcard::take_from_bytes(body) {
        Ok((message, [])) => Ok(message),
        _ => Err(Failure::refused("a message is malformed")),
    }
}

/// Reads a frame, and the message in it.
pub fn read<T: DeserializeOwned>(reader: &mut impl Read, limit: usize) -> Result<T, Failure> {
    decode(&read_body(reader, limit)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{PublicKey, ServerEntry};

    #[test]
    fn another_protocol_in_the_same_version_is_named() {
        let group = [0, 1, 2, 3].map(|key| ServerEntry { address: String::new(), key: PublicKey([key; 65]) });
        let ours = Hello::new(&Settings::default(), &group);
        let [this, next] = [0, 1].map(|step| format!("protocol {}", malod_core::PROTOCOL + step));
        let theirs = Hello { program: ours.program.replace(&this, &next), ..ours.clone() };
        assert_eq!(ours.difference(&ours), None);
        assert!(ours.difference(&theirs).is_some_and(|text| text.contains(&this) && text.contains(&next)));
    }
}
