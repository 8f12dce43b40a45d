//! The gateway against scripted servers.

use bytemuck::{Zeroable, bytes_of, pod_read_unaligned};
use embedded_io_async::{ErrorKind, ErrorType, Read, Write};
use malod_core::{
    ServerId,
    frame::{Answer, Header, Name, Order, PROCEED, SKIP},
    rand_core::{Rng, SeedableRng},
};
use malod_gateway::{Camera, Counts, Endpoint, Event, Fault, Network, Settings, Size, ppm};
use pollster::block_on;
use rand_chacha::ChaCha20Rng;
use std::{cell::Cell, collections::HashSet, time::Duration};

/// Wider than the gateway's row buffer.
const SIZE: Size = [3, 700];
const VALUES: usize = 3 * 3 * 700;
const HEADER: usize = size_of::<Header>();

thread_local!(static NOW: Cell<Duration> = Cell::default());

fn value(index: usize) -> u8 {
    (index % 251) as u8
}

struct Fake {
    frames: usize,
    /// How many more draws of entropy succeed.
    draws: u8,
    is_stuck: bool,
    is_live: bool,
    events: Vec<Event>,
}

impl Fake {
    fn new(frames: usize, is_live: bool) -> Self {
        Self { frames, draws: 255, is_stuck: false, is_live, events: Vec::new() }
    }
}

impl Camera for Fake {
    async fn capture(&mut self) -> Result<Option<Size>, Fault> {
        Script::sleep(Duration::from_secs(1)).await;
        Ok(self.frames.checked_sub(1).map(|left| self.frames = left).map(|()| SIZE))
    }

    fn read(&mut self, first: usize, pixels: &mut [[u8; 3]]) -> Result<(), Fault> {
        pixels.as_flattened_mut().iter_mut().zip(3 * first..).for_each(|(byte, index)| *byte = value(index));
        Ok(())
    }

    async fn entropy(&mut self) -> Result<[u8; 32], Fault> {
        self.draws = self.draws.checked_sub(1).ok_or(Fault::Entropy)?;
        Ok([if self.is_stuck { 7 } else { self.draws }; 32])
    }

    fn is_live(&self) -> bool {
        self.is_live
    }

    fn report(&mut self, event: Event) {
        self.events.push(event);
    }
}

/// One connection: what the server will answer before it is always ready, and what it has heard.
#[derive(Default)]
struct Wire {
    answers: Vec<Answer>,
    breaks_at: Option<usize>,
    heard: Vec<u8>,
}

/// The four connections of each attempt. When they run out, server 0 is unreachable.
struct Script {
    attempts: Vec<[Wire; 4]>,
    used: usize,
}

impl Script {
    fn new(attempts: usize) -> Self {
        Self { attempts: (0..attempts).map(|_| Default::default()).collect(), used: 0 }
    }

    fn run(&mut self, camera: &mut Fake) -> Result<Counts, Fault> {
        block_on(malod_gateway::run(camera, self, &Order::zeroed()))
    }

    /// The three seeds of an attempt's first frame, which server 3 gets.
    fn seeds(&self, attempt: usize) -> &[[u8; 32]] {
        self.attempts[attempt][3].heard[HEADER + 3..][..96].as_chunks().0
    }
}

impl Network for Script {
    type Link<'a> = &'a mut Wire;

    async fn connect(&mut self, _: [u8; 32]) -> Result<[&mut Wire; 4], Fault> {
        self.used += 1;
        Ok(self.attempts.get_mut(self.used - 1).ok_or(Fault::Unreachable(ServerId::ALL[0]))?.each_mut())
    }

    fn now() -> Duration {
        NOW.get()
    }

    async fn sleep(duration: Duration) {
        NOW.set(NOW.get() + duration);
    }
}

impl ErrorType for Wire {
    type Error = ErrorKind;
}

impl Read for Wire {
    async fn read(&mut self, bytes: &mut [u8]) -> Result<usize, ErrorKind> {
        bytes[0] = self.answers.pop().unwrap_or(Answer::Ready) as u8;
        Ok(1)
    }
}

impl Write for Wire {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, ErrorKind> {
        self.heard.extend(bytes);
        self.breaks_at.is_none_or(|limit| self.heard.len() < limit).then_some(bytes.len()).ok_or(ErrorKind::BrokenPipe)
    }

    async fn flush(&mut self) -> Result<(), ErrorKind> {
        Ok(())
    }
}

#[test]
fn the_shares_add_up_to_the_frame_and_each_server_lacks_its_own() {
    let (mut script, mut camera) = (Script::new(1), Fake::new(1, true));
    assert_eq!(script.run(&mut camera), Ok(Counts { sent: 1, dropped: 0 }));
    let (wires, seeds) = (&script.attempts[0], script.seeds(0));
    for (wire, own) in wires.iter().zip(seeds) {
        assert!(!wire.heard.windows(32).any(|window| window == own));
        let mut streams: Vec<_> = seeds.iter().map(|seed| ChaCha20Rng::from_seed(*seed)).collect();
        let (&commit, last) = wire.heard[HEADER + 3 + 64..].split_last().unwrap();
        let open = |&share: &u8| streams.iter_mut().fold(share, |sum, rng| sum.wrapping_add(rng.next_u64() as u8));
        assert!(commit == PROCEED && last.iter().map(open).eq((0..VALUES).map(value)));
    }
    assert_eq!(wires[3].heard.len(), HEADER + 3 + 96 + 1);
    let bytes = wires.iter().map(|wire| wire.heard.len()).sum();
    assert_eq!(camera.events[1], Event::Sent { frame: 0, bytes });
}

#[test]
fn a_frame_cut_short_goes_again_under_new_seeds() {
    let mut script = Script::new(2);
    script.attempts[0][1].breaks_at = Some(3000);
    assert_eq!(script.run(&mut Fake::new(1, true)), Ok(Counts { sent: 1, dropped: 0 }));
    assert_eq!(script.seeds(0).iter().chain(script.seeds(1)).collect::<HashSet<_>>().len(), 6);
}

#[test]
fn a_busy_server_costs_a_live_camera_the_frame_and_a_file_only_time() {
    for (is_live, sent, dropped) in [(true, 1, 1), (false, 2, 0)] {
        let mut script = Script::new(1);
        script.attempts[0][2].answers = vec![Answer::Busy];
        let mut camera = Fake::new(2, is_live);
        assert_eq!(script.run(&mut camera), Ok(Counts { sent, dropped }));
        assert_eq!(camera.events.contains(&Event::Waiting { frame: 0 }), !is_live);
        let heard = &script.attempts[0][0].heard;
        let next: Header = pod_read_unaligned(&heard[HEADER + 1..][..HEADER]);
        assert_eq!((heard[HEADER], next.number, next.dropped), (SKIP, dropped, dropped));
    }
}

#[test]
fn one_refusal_keeps_every_share_at_home() {
    let mut script = Script::new(1);
    script.attempts[0][3].answers = vec![Answer::NoViewer];
    assert_eq!(script.run(&mut Fake::new(1, false)), Err(Fault::Refused(ServerId::ALL[3], Answer::NoViewer)));
    assert!(script.attempts[0].iter().all(|wire| wire.heard.len() == HEADER));
}

#[test]
fn without_entropy_nothing_is_sent() {
    let running_dry = (0..3).map(|draws| Fake { draws, ..Fake::new(1, true) });
    for mut camera in running_dry.chain([Fake { is_stuck: true, ..Fake::new(1, true) }]) {
        let mut script = Script::new(1);
        assert_eq!(script.run(&mut camera), Err(Fault::Entropy));
        assert!(script.attempts[0].iter().all(|wire| wire.heard.is_empty()));
    }
}

#[test]
fn an_outage_is_met_with_longer_waits_and_its_frames_are_counted() {
    let mut camera = Fake::new(70, true);
    assert_eq!(Script::new(0).run(&mut camera), Ok(Counts { sent: 0, dropped: 70 }));
    let delay = |event: &Event| if let Event::Down { delay, .. } = event { Some(delay.as_millis()) } else { None };
    let delays: Vec<_> = camera.events.iter().filter_map(delay).collect();
    assert_eq!(delays, [0, 500, 1000, 2000, 4000, 8000, 16000, 30000, 30000]);
    assert_eq!(Script::new(0).run(&mut Fake::new(1, false)), Err(Fault::Unreachable(ServerId::ALL[0])));
}

#[test]
fn settings_with_any_byte_changed_are_refused() {
    let settings = Settings::new(Order::zeroed(), Zeroable::zeroed(), 1000, b"key", b"certificate").unwrap();
    let read = Settings::read(bytes_of(&settings)).unwrap();
    assert_eq!((read.key(), read.certificate()), (&b"key"[..], &b"certificate"[..]));
    for index in 0..size_of::<Settings>() {
        let mut damaged = settings;
        bytemuck::bytes_of_mut(&mut damaged)[index] ^= 1;
        assert!(Settings::read(bytes_of(&damaged)).is_err());
    }
    for blank in [&[0; 1424][..], &[0xff; 1424], &bytes_of(&settings)[..1423], b""] {
        assert_eq!(Settings::read(blank).err(), Some(Fault::Unprovisioned));
    }
    assert_eq!(Settings::read(b"malodc02 and more").err(), Some(Fault::OtherVersion));
}

/// The offsets are those of docs/camera.md. A change here needs a new version.
#[test]
fn the_settings_keep_their_layout() {
    let name = |text| Name::new(text).unwrap();
    let (viewer, min_score) = ([b'v'; 32], 0.5);
    let order =
        Order { model: name("m"), viewer, min_score, min_size: 1, max_size: 2, proposals: 3, reveal_regions: 1 };
    let server = Endpoint { host: name("h"), key: [b'k'; 64], port: 0x0102 };
    let settings = Settings::new(order, [server; 4], 9, b"key", b"cert").unwrap();
    let fields: [(usize, &[u8]); 10] = [
        (0, b"malodc01m\0"),
        (72, &viewer),
        (104, &min_score.to_le_bytes()),
        (112, &[1, 0, 2, 0, 3, 0, 1, 0]),
        (120, b"h\0"),
        (184, &server.key),
        (248, b"\x02\x01h"),
        (640, &[9, 0, 0, 0, 3, 0, 0, 0, 4, 0, 0, 0]),
        (652, b"key\0"),
        (908, b"cert\0"),
    ];
    assert_eq!((bytes_of(&settings).len(), HEADER), (1424, 184));
    for (offset, field) in fields {
        assert!(bytes_of(&settings)[offset..].starts_with(field), "at {offset}");
    }
}

#[test]
fn ppm_headers() {
    let header = |text: &str| ppm::header(&mut text.bytes());
    assert_eq!(header("P6\n# a comment\n4 3\n255\n"), Ok(Some([3, 4])));
    assert_eq!(header("\n"), Ok(None));
    for bad in ["P5 4 3 255 ", "P6 4 3 65535 ", "P6 0 3 255 ", "P6 99999999999 3 255 ", "P6 4 3", "P6 4x3 255 "] {
        assert_eq!(header(bad), Err(Fault::Sensor), "{bad}");
    }
}
