//! One request to the four servers of a group, step by step.

use crate::{
    Channel, Failure, Identity, Kind, ServerEntry, at_once,
    channel::close,
    wire::{Done, MAX_REPLY, Record, Reply, Report, Request},
};
use malod_core::{ServerId, client::Parcel};
use std::{
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};
use zeroize::Zeroizing;

/// Once a job is lost, how long the remaining servers get to say why.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// What each server said.
pub struct Answers<T>(pub Vec<Result<T, Failure>>);

pub struct Call {
    channels: Vec<Result<Channel, Failure>>,
    silence: Duration,
}

impl Call {
    /// Calls each server and sends it `request`.
    pub fn new(identity: &Identity, group: &[ServerEntry; 4], silence: Duration, request: &Request) -> Self {
        let channels = at_once(group, |server| {
            let dialled = Channel::dial(identity, server, silence);
            let mut channel = dialled.map_err(|failure| failure.after(format!("no link to {}: ", server.address)))?;
            // If the server has refused our key, the next read says so.
            let _ = channel.send(request);
            Ok(channel)
        });
        Self { channels, silence }
    }

    pub fn reports(&mut self) -> Answers<Report> {
        self.each(|channel| match reply(channel)? {
            Reply::Report(report) => Ok(report),
            _ => Err(out_of_turn()),
        })
    }

    pub fn records(&mut self) -> Answers<Vec<Record>> {
        self.each(|channel| match reply(channel)? {
            Reply::Records(records) => Ok(records),
            _ => Err(out_of_turn()),
        })
    }

    /// Sends `message`, if any, and waits until all four have accepted.
    pub fn accepted(&mut self, message: Option<&(impl serde::Serialize + Sync)>) -> Result<(), Failure> {
        let accepted = self.each(|channel| {
            message.map(|message| channel.send(message)).transpose()?;
            matches!(reply(channel)?, Reply::Accepted).ok_or_else(out_of_turn)
        });
        accepted.all().map(drop)
    }

    /// Sends each server its parcel, and follows the job to its end. Also gives the last stage that server 0 named.
    ///
    /// One server cannot keep the client waiting once the others have answered.
    pub fn run(&mut self, parcels: &[Parcel; 4], on_stage: &dyn Fn(&str)) -> (Answers<Done>, String) {
        let sockets: Vec<_> = self.channels.iter().flatten().map(Channel::socket).collect();
        let (mut answers, mut stage, mut deadline) = (vec![None; 4], String::from("upload"), None::<Instant>);
        let (events, heard) = mpsc::sync_channel(4);
        thread::scope(|scope| {
            for (index, (channel, parcel)) in self.channels.iter_mut().zip(parcels).enumerate() {
                let events = events.clone();
                scope.spawn(move || {
                    let tell = |event| events.send((index, event)).is_ok();
                    let progress = |stage| index != 0 || tell(Event::Stage(stage));
                    let channel = channel.as_mut().map_err(|failure| failure.clone());
                    tell(Event::End(channel.and_then(|channel| follow(channel, parcel, progress))))
                });
            }
            while answers.iter().any(Option::is_none) && deadline.is_none_or(|deadline| Instant::now() < deadline) {
                match heard.recv_timeout(LAST_WORDS / 10) {
                    Ok((_, Event::Stage(next))) if next != stage => {
                        stage = next;
                        on_stage(&stage);
                    }
                    Ok((index, Event::End(answer))) => {
                        answers[index] = Some(answer);
                        let (ended, failed) =
                            (answers.iter().flatten(), answers.iter().flatten().filter(|a| a.is_err()));
                        if failed.count() > 1 {
                            deadline = Some(Instant::now() + LAST_WORDS);
                        } else if ended.count() == 3 {
                            deadline = Some(Instant::now() + self.silence);
                        }
                    }
                    _ => {}
                }
            }
            drop(heard);
            if answers.iter().any(Option::is_none) {
                sockets.iter().for_each(|socket| close(socket));
            }
        });
        let late = || Err(Failure::new(Kind::Echo, "it gave no answer"));
        (Answers(answers.into_iter().map(|answer| answer.unwrap_or_else(late)).collect()), stage)
    }

    /// One step with each server. The last is cut off once it is a silence behind the third, however its bytes trickle.
    fn each<T: Send>(&mut self, step: impl Fn(&mut Channel) -> Result<T, Failure> + Sync) -> Answers<T> {
        let sockets: Vec<_> = self.channels.iter().map(|channel| channel.as_ref().ok().map(Channel::socket)).collect();
        let (silence, (ended, ends)) = (self.silence, mpsc::channel::<usize>());
        thread::scope(|scope| {
            scope.spawn(move || {
                let last = 1 + 2 + 3 - ends.iter().take(3).sum::<usize>();
                if ends.recv_timeout(silence + LAST_WORDS) == Err(mpsc::RecvTimeoutError::Timeout) {
                    sockets[last].iter().for_each(|socket| close(socket));
                }
            });
            Answers(at_once(self.channels.iter_mut().zip(0..).zip(vec![ended; 4]), |((channel, index), ended)| {
                let answer = channel.as_mut().map_err(|failure| failure.clone()).and_then(&step);
                // Nobody listens once the last has been cut off.
                let _ = ended.send(index);
                answer
            }))
        })
    }
}

enum Event {
    Stage(String),
    End(Result<Done, Failure>),
}

/// Uploads, then reads until the job ends or `progress` says that nobody listens.
fn follow(channel: &mut Channel, parcel: &Parcel, progress: impl Fn(String) -> bool) -> Result<Done, Failure> {
    channel.send_body(&Zeroizing::new(parcel.to_bytes()))?;
    loop {
        match reply(channel)? {
            Reply::Done(done) => return Ok(done),
            Reply::Progress(stage) if progress(stage.chars().filter(char::is_ascii_graphic).take(32).collect()) => {}
            _ => return Err(out_of_turn()),
        }
    }
}

fn reply(channel: &mut Channel) -> Result<Reply, Failure> {
    match channel.receive(MAX_REPLY)? {
        Reply::Failed(failure) => Err(Failure::new(failure.kind, failure.text.chars().take(400).collect::<String>())),
        reply => Ok(reply),
    }
}

fn out_of_turn() -> Failure {
    Failure::aborted("it answered out of turn")
}

impl<T> Answers<T> {
    /// All four answers, or why not.
    pub fn all(self) -> Result<Vec<T>, Failure> {
        self.failure().map_or_else(|| self.0.into_iter().collect(), Err)
    }

    /// Each cause that was given, after the servers that gave it. Any one of them may be lying.
    pub fn failure(&self) -> Option<Failure> {
        let failures = ServerId::ALL.iter().zip(&self.0).filter_map(|(id, answer)| Some((id, answer.as_ref().err()?)));
        let failures: Vec<_> = failures.collect();
        // Echoes are left out, unless that would leave one server's word alone.
        let firsthand: Vec<_> = failures.iter().filter(|(_, failure)| failure.kind != Kind::Echo).collect();
        let adds_nothing = |failure: &Failure| match firsthand[..] {
            [] => false,
            [(id, only)] => failure.text.ends_with(&format!("{id} gave up: {}", only.text)),
            _ => true,
        };
        let mut causes: Vec<(Vec<String>, &Failure)> = Vec::new();
        for (id, failure) in failures.iter().filter(|(_, failure)| failure.kind != Kind::Echo || !adds_nothing(failure))
        {
            match causes.iter_mut().find(|(_, other)| other == failure) {
                Some((servers, _)) => servers.push(id.index().to_string()),
                None => causes.push((vec![id.index().to_string()], failure)),
            }
        }
        // It takes two servers to show that the request was at fault.
        let agreed = |kind| failures.iter().filter(|(_, failure)| failure.kind == kind).count() > 1;
        let kind = [Kind::Refused, Kind::Busy].into_iter().find(|kind| agreed(*kind)).unwrap_or(Kind::Aborted);
        let lines = causes.iter().map(|(servers, failure)| {
            format!("server{} {}: {failure}", if servers.len() > 1 { "s" } else { "" }, servers.join(", "))
        });
        (!causes.is_empty()).then(|| Failure::new(kind, lines.collect::<Vec<_>>().join("; ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(failures: [(Kind, &str); 4]) -> Failure {
        Answers::<()>(failures.map(|(kind, text)| Err(Failure::new(kind, text))).into()).failure().unwrap()
    }

    #[test]
    fn one_server_neither_hides_the_others_words_nor_blames_the_request() {
        let (closed, repeated) = ((Kind::Echo, "3 hung up"), (Kind::Echo, "server 3 gave up: a lie"));
        let alone = told([closed, repeated, closed, (Kind::Refused, "a lie")]);
        assert_eq!(alone, Failure::aborted("servers 0, 2: 3 hung up; server 3: a lie"));
        let agreed = told([closed, (Kind::Refused, "too large"), closed, (Kind::Refused, "too large")]);
        assert_eq!(agreed, Failure::refused("servers 1, 3: too large"));
    }
}
