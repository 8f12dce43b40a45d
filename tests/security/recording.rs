//! What passes through the servers' links, and whether it looks random.

use malod_core::{Link, LinkError, Message, ServerId};
use std::sync::{Arc, Mutex};

/// One server's view of a round.
#[derive(Clone, PartialEq)]
pub struct Round {
    pub kind: Message,
    pub sent: [Vec<u8>; 3],
    pub received: [Vec<u8>; 3],
}

/// The rounds of four servers with one lane each.
#[derive(Default)]
pub struct Recorder([Arc<Mutex<Vec<Round>>>; 4]);

impl Recorder {
    pub fn wrap(&self, id: ServerId, link: Box<dyn Link>) -> Box<dyn Link> {
        Box::new(Tap { link, rounds: self.0[id.index()].clone() })
    }

    pub fn finish(self) -> [Vec<Round>; 4] {
        self.0.map(|rounds| std::mem::take(&mut *rounds.lock().unwrap()))
    }
}

struct Tap {
    link: Box<dyn Link>,
    rounds: Arc<Mutex<Vec<Round>>>,
}

impl Link for Tap {
    fn exchange(&mut self, kind: Message, send: [&[u8]; 3], mut receive: [&mut [u8]; 3]) -> Result<(), LinkError> {
        let outcome = self.link.exchange(kind, send, receive.each_mut().map(|bytes| &mut **bytes));
        let round = Round { kind, sent: send.map(<[u8]>::to_vec), received: receive.map(|bytes| bytes.to_vec()) };
        self.rounds.lock().unwrap().push(round);
        outcome
    }
}

/// Pearson's test that `counts` come from a uniform choice. Chance alone fails it less than once in 10^5 times.
pub fn evenly_spread(counts: &[usize]) -> bool {
    let (expected, freedom) = (counts.iter().sum::<usize>() as f64 / counts.len() as f64, counts.len() as f64 - 1.0);
    assert!(expected >= 4.0, "too few samples to judge");
    let statistic: f64 = counts.iter().map(|&count| (count as f64 - expected).powi(2) / expected).sum();
    statistic < freedom + 7.0 * (2.0 * freedom).sqrt()
}

/// Whether bytes look uniform: whole if there are enough of them, else half by half.
pub fn uniform(bytes: &[u8]) -> bool {
    let mut counts = vec![0; if bytes.len() < 4096 { 16 } else { 256 }];
    let values = counts.len();
    for &byte in bytes {
        counts[usize::from(byte) % values] += 1;
        if values == 16 {
            counts[usize::from(byte >> 4)] += 1;
        }
    }
    evenly_spread(&counts)
}
